#include "launch/input/parse.h"

#include <string.h>

#include "text/unicode.h"

void bd_begin_field(bd_row_parser *parser, const bd_used_field *field) {
  bd_buffer_append(&parser->fields, ",", 1);
  bd_json_append_string(&parser->fields, (bd_text){field->key, strlen(field->key)});
  bd_buffer_append(&parser->fields, ":", 1);
}

bd_status bd_retain(bd_row_parser *parser, bd_text text, bd_text *out) {
  char *copy;
  BD_CHECK(BD_NEW(parser->arena, copy, text.size));
  *out = (bd_text){memcpy(copy, text.data, text.size), text.size};
  return BD_OK;
}

void bd_join_text(bd_row_parser *parser, bd_text part) {
  if (part.size && parser->joined.size) bd_buffer_append(&parser->joined, " ", 1);
  bd_buffer_append(&parser->joined, part.data, part.size);
}

bd_status bd_retain_joined(bd_row_parser *parser, bd_text *out) {
  BD_CHECK(bd_buffer_status(&parser->joined));
  return bd_retain(parser, (bd_text){parser->joined.data, parser->joined.size}, out);
}

bd_status bd_check_encoding(const bd_row_parser *parser, bd_text text) {
  const char *encoding = parser->options->encoding;
  if (bd_utf8_is_valid(text)) return BD_OK;
  if (encoding) return bd_fail(BD_ERR_INPUT, "not valid in --encoding %s", encoding);
  return bd_fail(BD_ERR_INPUT, "not valid UTF-8; for a file in another encoding give --encoding, such as cp1252");
}

static bd_status parse_row(bd_row_parser *parser, const bd_raw_row *raw, bd_row *row) {
  if (parser->layout.syntax == BD_ROWS_JSON) return bd_parse_json_row(parser, raw->bytes, row);
  if (parser->layout.syntax == BD_ROWS_TABLE) return bd_parse_table_row(parser, raw, row);
  row->text = raw->bytes;
  return bd_check_encoding(parser, row->text);
}

bd_status bd_parse_chunk(bd_arena *arena, bd_text chunk, const bd_input_options *options, bd_row **rows,
                         int64_t *count) {
  bd_status status = BD_OK;
  bd_row_parser parser = {.arena = arena, .options = options};
  parser.origin = bd_chunk_take_origin(&chunk);
  BD_TRY(bd_chunk_take_layout(arena, &chunk, &parser.layout));
  if (parser.layout.syntax == BD_ROWS_JSON) BD_TRY(bd_prepare_json_rows(&parser));
  *count = 0;
  for (bd_text rest = chunk; rest.size; bd_chunk_take_row(&rest)) ++*count;
  BD_TRY(BD_NEW(arena, *rows, *count));

  for (bd_row *row = *rows; chunk.size; row++) {
    const bd_raw_row raw = bd_chunk_take_row(&chunk);
    const bd_row empty = {.path = parser.origin.path, .line = raw.line, .text = {"", 0}, .fields = {"", 0}};
    *row = empty;
    status = parse_row(&parser, &raw, row);
    if (status == BD_ERR_INPUT) {
      *row = empty;
      status = bd_arena_printf(arena, &row->error, "%s", bd_error());
    }
    BD_TRY(status);
    BD_TRY(bd_buffer_status(&parser.fields));
    if (parser.fields.size) BD_TRY(bd_retain(&parser, (bd_text){parser.fields.data, parser.fields.size}, &row->fields));
    parser.fields.size = parser.joined.size = 0;
    if (parser.scratch.newest) bd_arena_reset(&parser.scratch);
  }
done:
  bd_arena_free(&parser.scratch);
  bd_buffer_free(&parser.fields);
  bd_buffer_free(&parser.joined);
  bd_cells_free(&parser.cells);
  return status;
}
