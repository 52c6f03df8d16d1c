#include "launch/input/json_fields.h"

#include <search.h>
#include <string.h>

#include "base/json.h"
#include "launch/input/field_messages.h"

/* A short sample usually settles it. The long one finds a field that few rows have. */
typedef struct {
  int rows, bytes;
} sample_size;
static const sample_size sample_sizes[] = {{100, BD_PREVIEW_BYTES}, {100000, 16 << 20}};

/* Keys may be data, and different in every row. Past this many, only expected names are noted. */
enum { ORDINARY_FIELDS = 256 };

typedef struct {
  bd_arena *arena;
  bd_names expected;
  bd_seen_fields seen;
  int most_fields;
  void *by_name;   /* tsearch's tree of the seen fields */
  int row_members; /* so far */
  bool has_good_row;
} sample;

static bd_json_detail outline_if_notable(void *context, bd_text key) {
  sample *s = context;
  return s->row_members++ < ORDINARY_FIELDS || bd_is_expected(&s->expected, key) ? BD_JSON_OUTLINE : BD_JSON_DROP;
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const bd_seen_field *)a)->name, ((const bd_seen_field *)b)->name);
}

static void leave_in_arena(void *field) { (void)field; }

static bd_status note_field(sample *s, const bd_json *member) {
  if (strlen(member->key.data) != member->key.size) return BD_OK;
  bd_seen_field *const *field = tfind(&(bd_seen_field){.name = member->key.data}, &s->by_name, by_name);
  if (!field) {
    const int count = s->seen.count;
    if (count == s->most_fields || (count >= ORDINARY_FIELDS && !bd_is_expected(&s->expected, member->key)))
      return BD_OK;
    bd_seen_field *added = &s->seen.fields[s->seen.count++];
    BD_CHECK(bd_arena_printf(s->arena, &added->name, "%s", member->key.data));
    field = tsearch(added, &s->by_name, by_name);
    if (!field) return bd_fail(BD_ERR_MEMORY, "out of memory for the names of fields");
  }
  (*field)->holds_text |= member->type == BD_JSON_STRING;
  return BD_OK;
}

static bd_status sample_fields(sample *s, const bd_scanner *scanner, sample_size size) {
  bd_status status = BD_OK;
  bd_arena scratch = {0};
  bd_scanner preview = bd_scan_preview(scanner, size.bytes);
  bool nests = false;
  int rows = 0;
  s->most_fields = 2 * ORDINARY_FIELDS + s->expected.count;
  BD_TRY(BD_NEW(s->arena, s->seen.fields, s->most_fields));
  for (; rows < size.rows; rows++) {
    bd_raw_row row;
    const bd_json *root;
    BD_TRY(bd_scan_row(&preview, &row));
    if (!row.bytes.data) break;
    bd_arena_reset(&scratch);
    s->row_members = 0;
    const bd_status parsed =
        bd_json_parse_filtered(&scratch, row.bytes, (bd_json_filter){outline_if_notable, s}, &root);
    if (parsed == BD_ERR_MEMORY) BD_TRY(parsed);
    if (parsed != BD_OK) continue;
    s->has_good_row |= root->type == BD_JSON_STRING || root->type == BD_JSON_OBJECT;
    BD_JSON_EACH (member, root) {
      BD_TRY(note_field(s, member));
      nests |= member->count > 0;
    }
  }
  /* One object around the real rows, like {"version": "1.1", "data": [...]}: its only string is not the text. */
  if (rows == 1 && nests)
    for (int i = 0; i < s->seen.count; i++) s->seen.fields[i].holds_text = false;
done:
  tdestroy(s->by_name, leave_in_arena);
  bd_arena_free(&scratch);
  return status;
}

static bd_status choose_from(const sample *s, const bd_input_options *options, bd_scanner *scanner) {
  const char *path = scanner->stream->path;
  if (s->has_good_row && !s->seen.count && (options->keep_fields || options->joined_count))
    return bd_fail(BD_ERR_INPUT, "%s has no field for %s: its rows are bare strings, or empty", path,
                   options->keep_fields ? "--keep-fields" : "--text-field");
  return bd_choose_fields(s->arena, path, options, s->seen, &scanner->layout);
}

bd_status bd_start_json(bd_arena *arena, const bd_input_options *options, bd_scanner *scanner) {
  bd_status status = BD_OK;
  bd_names expected;
  sample s;
  BD_CHECK(bd_expected_names(arena, options, &expected));
  BD_CHECK(bd_scan_to_row(scanner));
  for (size_t i = 0; i < BD_COUNT(sample_sizes); i++) {
    s = (sample){.arena = arena, .expected = expected};
    BD_CHECK(sample_fields(&s, scanner, sample_sizes[i]));
    status = choose_from(&s, options, scanner);
    if (status == BD_OK && s.has_good_row) break;
  }
  BD_CHECK(status);
  return bd_announce_fields(arena, options, s.seen, &scanner->layout);
}

static bd_status list_columns(bd_arena *arena, const bd_input_stream *stream, bd_seen_fields *columns) {
  const bd_parquet_module *parquet = stream->parquet;
  *columns = (bd_seen_fields){0};
  while (parquet->column(stream->parquet_reader, columns->count)) columns->count++;
  BD_CHECK(BD_NEW(arena, columns->fields, columns->count));
  for (int i = 0; i < columns->count; i++) {
    BD_CHECK(bd_arena_printf(arena, &columns->fields[i].name, "%s", parquet->column(stream->parquet_reader, i)));
    columns->fields[i].holds_text = parquet->holds_text(stream->parquet_reader, i);
  }
  return BD_OK;
}

bd_status bd_start_parquet(bd_arena *arena, const char *path, const bd_input_options *options, bd_scanner *scanner) {
  bd_input_stream *stream = scanner->stream;
  bd_seen_fields columns;
  bool *used;
  int *selected, count = 0;
  BD_CHECK(bd_input_stream_open_parquet(stream, path));
  BD_CHECK(list_columns(arena, stream, &columns));
  BD_CHECK(bd_choose_fields(arena, path, options, columns, &scanner->layout));
  BD_CHECK(bd_find_used_fields(arena, options, columns, &scanner->layout, &used));
  BD_CHECK(BD_NEW(arena, selected, columns.count));
  for (int i = 0; i < columns.count; i++)
    if (used[i]) selected[count++] = i;
  BD_CHECK(stream->parquet->select(stream->parquet_reader, selected, count));
  return bd_announce_fields(arena, options, columns, &scanner->layout);
}
