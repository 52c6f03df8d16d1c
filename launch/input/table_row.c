/* One row of CSV or TSV. Every cell is a string, so an id keeps its leading zeros. */
#include "launch/input/bytes.h"
#include "launch/input/parse.h"

static bd_status add_field(bd_row_parser *parser, const bd_used_field *field) {
  if (field->column < 0 || !*field->key) return BD_OK;
  const bd_text cell = parser->cells.cells[field->column];
  BD_CHECK(bd_check_encoding(parser, cell));
  bd_begin_field(parser, field);
  bd_json_append_string(&parser->fields, cell);
  return BD_OK;
}

static bd_status refuse(const bd_row_parser *parser, const bd_raw_row *raw) {
  if (raw->form == BD_ROW_BROKEN_QUOTE)
    return bd_fail(BD_ERR_INPUT, "a quoted cell is not closed, or has a quote inside that is not doubled");
  if (raw->form == BD_ROW_AMBIGUOUS_QUOTE)
    return bd_fail(BD_ERR_INPUT,
                   "a quote opens here and closes on a later line, yet those lines are also rows on their own; "
                   "give --input-format tsv-raw if quotes are part of the text, or else tsv-quoted");
  const int count = parser->cells.count, columns = parser->layout.columns, lines = bd_count_byte(raw->bytes, '\n') + 1;
  bd_set_error("the row has %d column%s, but the table has %d", count, count == 1 ? "" : "s", columns);
  if (lines > 1)
    bd_set_error("%s; its quotes take in %d lines", bd_error(), lines);
  else if (columns == 1)
    bd_set_error("%s; if each line is one text, give --input-format text", bd_error());
  return BD_ERR_INPUT;
}

static bd_status read_cell(bd_row_parser *parser, const bd_raw_row *raw, int column, bd_text *out) {
  *out = parser->cells.cells[column];
  BD_CHECK(bd_check_encoding(parser, *out));
  return raw->form == BD_ROW_QUOTED ? bd_retain(parser, *out, out) : BD_OK;
}

static bd_status read_joined_cells(bd_row_parser *parser, bd_text *out) {
  for (int i = 0; i < parser->layout.field_count; i++) {
    const bd_used_field *field = &parser->layout.fields[i];
    if (!*field->key && i != BD_PAIR_FIELD) bd_join_text(parser, parser->cells.cells[field->column]);
  }
  BD_CHECK(bd_retain_joined(parser, out));
  return bd_check_encoding(parser, *out);
}

bd_status bd_parse_table_row(bd_row_parser *parser, const bd_raw_row *raw, bd_row *row) {
  const bd_row_layout *layout = &parser->layout;
  const bd_used_field *id = &layout->fields[BD_ID_FIELD];
  const int text_column = layout->fields[BD_TEXT_FIELD].column;
  if (raw->form == BD_ROW_REPEATED_HEADER)
    return bd_fail(BD_ERR_INPUT, "the row repeats the header, as where tables were joined; give each to --input");
  BD_CHECK(bd_cells_split(&parser->cells, layout, raw));
  const bool has_bad_quote = raw->form == BD_ROW_BROKEN_QUOTE || raw->form == BD_ROW_AMBIGUOUS_QUOTE;
  if (parser->cells.count != layout->columns || has_bad_quote) {
    /* Only the first cell is surely in its place. */
    if (id->column == 0 && text_column != 0 && !memchr(parser->cells.cells[0].data, '"', parser->cells.cells[0].size))
      BD_CHECK(add_field(parser, id));
    return refuse(parser, raw);
  }
  for (int i = BD_ID_FIELD; i < layout->field_count; i++) BD_CHECK(add_field(parser, &layout->fields[i]));
  BD_CHECK(parser->options->joined_count ? read_joined_cells(parser, &row->text)
                                         : read_cell(parser, raw, text_column, &row->text));
  const bd_used_field *pair = &layout->fields[BD_PAIR_FIELD];
  return *pair->name ? read_cell(parser, raw, pair->column, &row->pair) : BD_OK;
}
