#include "launch/input/field_messages.h"

#include "launch/input/bytes.h"
#include "text/unicode.h"

enum { LISTED_NAMES = 30, LISTED_UNUSED_NAMES = 8 };

static const char *printable(const char *name) { return bd_utf8_is_valid(bd_text_of(name)) ? name : "?"; }

bd_status bd_list_fields(bd_seen_fields seen) {
  bool readable = true;
  for (int i = 0; i < bd_min(seen.count, LISTED_NAMES); i++) {
    const char *name = seen.fields[i].name;
    bd_set_error("%s%s \"%s\"", bd_error(), i ? "," : ". Its fields are", printable(name));
    readable &= printable(name) == name;
  }
  if (seen.count > LISTED_NAMES) bd_set_error("%s and %d more", bd_error(), seen.count - LISTED_NAMES);
  return bd_fail(BD_ERR_INPUT, "%s%s", bd_error(), readable ? "" : "; some are not UTF-8, so give --encoding");
}

static void describe_used(bd_buffer *line, const char *text_name, const bd_row_layout *layout) {
  const bd_used_field *fields = layout->fields;
  bd_buffer_printf(line, "the text is \"%s\"", printable(text_name));
  for (int i = BD_FIRST_KEPT_FIELD; i < layout->field_count; i++)
    if (!*fields[i].key) bd_buffer_printf(line, " + \"%s\"", fields[i].name);
  if (*fields[BD_PAIR_FIELD].name) bd_buffer_printf(line, ", paired with \"%s\"", fields[BD_PAIR_FIELD].name);
  if (fields[BD_ID_FIELD].column >= 0)
    bd_buffer_printf(line, ", and the id is \"%s\"", fields[BD_ID_FIELD].name);
  else
    bd_buffer_printf(line, ", with no id");
}

/* Gives their number. */
static int describe_unused(bd_buffer *line, bd_seen_fields seen, const bool *used) {
  int count = 0;
  for (int i = 0; i < seen.count; i++) {
    if (used[i]) continue;
    if (count < LISTED_UNUSED_NAMES)
      bd_buffer_printf(line, "%s \"%s\"", count ? "," : "; not used:", printable(seen.fields[i].name));
    count++;
  }
  if (count > LISTED_UNUSED_NAMES) bd_buffer_printf(line, " and %d more", count - LISTED_UNUSED_NAMES);
  return count;
}

/* The line names no file, so that the console shows it once for all that are alike. */
bd_status bd_announce_fields(bd_arena *arena, const bd_input_options *options, bd_seen_fields seen,
                             const bd_row_layout *layout) {
  if (!seen.count) return BD_OK;
  const bd_used_field *text = &layout->fields[BD_TEXT_FIELD], *id = &layout->fields[BD_ID_FIELD];
  bool *used;
  BD_CHECK(bd_find_used_fields(arena, options, seen, layout, &used));
  bd_buffer line = {0};
  describe_used(&line, bd_reads_token_ids(options, layout) ? bd_token_fields[BD_INPUT_IDS] : text->name, layout);
  const bool leaves_some = describe_unused(&line, seen, used) > 0;
  const bool text_in_doubt = !options->text_field && (leaves_some || strcmp(text->name, "text") != 0);
  const bool pair_in_doubt =
      !options->pair_field && (*layout->fields[BD_PAIR_FIELD].name || (options->takes_pair && leaves_some));
  const bool id_in_doubt = !options->id_field && (id->column < 0 ? leaves_some : strcmp(id->name, id->key) != 0);
  const bd_status status = bd_buffer_status(&line);
  if (status == BD_OK && (text_in_doubt || pair_in_doubt || id_in_doubt)) bd_notice("%s", line.data);
  bd_buffer_free(&line);
  return status;
}
