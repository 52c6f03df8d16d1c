#include "launch/input/json_fields.h"

#include <string.h>

#include "base/json.h"
#include "launch/input/fields.h"

/* A short sample usually settles it. The long one finds a field that few rows have. */
typedef struct {
  int rows, bytes;
} sample_size;
static const sample_size sample_sizes[] = {{100, BD_PREVIEW_BYTES}, {100000, 16 << 20}};

/* Keys may be data, and different in every row. Past this many, only expected names are noted. */
enum { ORDINARY_FIELDS = 256, MOST_FIELDS = 2 * ORDINARY_FIELDS };

static bd_status note_field(bd_arena *arena, const bd_input_options *options, const bd_json *member,
                            bd_seen_fields *seen) {
  if (strlen(member->key.data) != member->key.size) return BD_OK;
  int i = 0;
  while (i < seen->count && strcmp(seen->fields[i].name, member->key.data) != 0) i++;
  if (i == seen->count) {
    if (i == MOST_FIELDS || (i >= ORDINARY_FIELDS && !bd_is_expected_name(options, member->key))) return BD_OK;
    BD_CHECK(bd_arena_printf(arena, &seen->fields[seen->count++].name, "%s", member->key.data));
  }
  seen->fields[i].holds_text |= member->type == BD_JSON_STRING || member->type == BD_JSON_BROKEN_STRING;
  return BD_OK;
}

static bd_status sample_fields(bd_arena *arena, const bd_input_options *options, const bd_scanner *scanner,
                               sample_size size, bd_seen_fields *seen, bool *has_good_row) {
  bd_status status = BD_OK;
  bd_arena scratch = {0};
  bd_scanner preview = bd_scan_preview(scanner, size.bytes);
  bool nests = false;
  int rows = 0;
  *seen = (bd_seen_fields){0};
  BD_TRY(BD_NEW(arena, seen->fields, MOST_FIELDS));
  for (; rows < size.rows; rows++) {
    bd_raw_row row;
    const bd_json *root;
    BD_TRY(bd_scan_row(&preview, &row));
    if (!row.bytes.data) break;
    bd_arena_reset(&scratch);
    const bd_status parsed = bd_json_parse(&scratch, row.bytes, &root);
    if (parsed == BD_ERR_MEMORY) BD_TRY(parsed);
    if (parsed != BD_OK) continue;
    *has_good_row |= root->type == BD_JSON_STRING || root->type == BD_JSON_OBJECT;
    if (root->type != BD_JSON_OBJECT) continue;
    BD_JSON_EACH (member, root) {
      BD_TRY(note_field(arena, options, member, seen));
      nests |= member->count > 0;
    }
  }
  /* One object around the real rows, like {"version": "1.1", "data": [...]}: its only string is not the text. */
  if (rows == 1 && nests && !scanner->stream->parquet)
    for (int i = 0; i < seen->count; i++) seen->fields[i].holds_text = false;
done:
  bd_arena_free(&scratch);
  return status;
}

bd_status bd_start_json(bd_arena *arena, const bd_input_options *options, bd_scanner *scanner) {
  BD_CHECK(bd_scan_to_row(scanner));
  bd_status status = BD_OK;
  for (size_t i = 0; i < BD_COUNT(sample_sizes); i++) {
    bd_seen_fields seen;
    bool has_good_row = false;
    BD_CHECK(sample_fields(arena, options, scanner, sample_sizes[i], &seen, &has_good_row));
    status = bd_choose_fields(arena, scanner->stream->path, options, seen, &scanner->layout);
    if (status == BD_OK && has_good_row) break;
  }
  return status;
}

static bool is_used(const bd_input_options *options, const bd_row_layout *layout, const char *column) {
  for (int i = 0; i < layout->field_count; i++)
    if (strcmp(column, layout->fields[i].name) == 0) return true;
  const bd_used_field *text = &layout->fields[BD_TEXT_FIELD];
  const bool tokenised =
      options->text_field ? strcmp(text->name, bd_token_fields[BD_INPUT_IDS]) == 0 : text->column < 0;
  for (int i = 0; tokenised && i < BD_TOKEN_FIELD_COUNT; i++)
    if (strcmp(column, bd_token_fields[i]) == 0) return true;
  return false;
}

/* Selects all columns if `layout` is NULL. */
static bd_status select_columns(bd_arena *arena, const bd_input_options *options, const bd_input_stream *stream,
                                bd_seen_fields columns, const bd_row_layout *layout) {
  int *selected, count = 0;
  BD_CHECK(BD_NEW(arena, selected, columns.count));
  for (int i = 0; i < columns.count; i++)
    if (!layout || is_used(options, layout, columns.fields[i].name)) selected[count++] = i;
  return stream->parquet->select(stream->parquet_reader, selected, count);
}

bd_status bd_start_parquet(bd_arena *arena, const char *path, const bd_input_options *options, bd_scanner *scanner) {
  bd_input_stream *stream = scanner->stream;
  BD_CHECK(bd_input_stream_open_parquet(stream, path));
  bd_seen_fields columns = {0};
  while (stream->parquet->column(stream->parquet_reader, columns.count)) columns.count++;
  BD_CHECK(BD_NEW(arena, columns.fields, columns.count));
  for (int i = 0; i < columns.count; i++)
    BD_CHECK(bd_arena_printf(arena, &columns.fields[i].name, "%s", stream->parquet->column(stream->parquet_reader, i)));

  const bd_status by_name = bd_choose_fields(arena, path, options, columns, &scanner->layout);
  if (by_name != BD_OK) {
    if (options->text_field) return by_name;
    /* Only the values can tell which column is the text. */
    BD_CHECK(select_columns(arena, options, stream, columns, NULL));
    BD_CHECK(bd_start_json(arena, options, scanner));
    bd_input_stream_close(stream);
    BD_CHECK(bd_input_stream_open_parquet(stream, path));
  }
  return select_columns(arena, options, stream, columns, &scanner->layout);
}
