#include "launch/input/start.h"

#include <strings.h>

#include "launch/input/json_fields.h"
#include "launch/input/sniff.h"
#include "launch/input/table_header.h"

static bd_status start_parquet(bd_arena *arena, const bd_source *source, const bd_input_options *options,
                               bd_scanner *scanner) {
  if (source->bytes < 0 || bd_has_compressed_name(source->path))
    return bd_fail(BD_ERR_INPUT,
                   "%s: Parquet is read from its end, so it must be a plain file, not piped or compressed",
                   bd_source_label(source->path));
  bd_input_stream_close(scanner->stream);
  scanner->layout.syntax = BD_ROWS_JSON;
  return bd_start_parquet(arena, source->path, options, scanner);
}

/* What an option asks of the rows that plain text lacks, or NULL. Under --text-field, a file that is known to be text
 * may lie among others that have the field. */
static const char *beyond_plain_text(const bd_input_options *options, bool is_known) {
  if (options->pair_field || options->needs_pair) return "field for a pair's second text";
  if (options->id_field) return "field for --id-field";
  if (options->keep_fields) return "field for --keep-fields";
  if (options->joined_count || (options->text_field && !is_known)) return "field for --text-field";
  if (options->header && strcasecmp(options->header, "none") != 0) return "--header";
  return NULL;
}

static bd_status start_text(const bd_input_options *options, const bd_input_stream *stream, bool is_known) {
  if (!stream->window.size) return BD_OK;
  const char *lack = beyond_plain_text(options, is_known);
  if (lack)
    return bd_fail(BD_ERR_INPUT, "%s is read as plain text, which has no %s; see --input-format", stream->path, lack);
  if (options->text_field) bd_notice("plain text is read as whole lines, whatever --text-field names");
  return BD_OK;
}

bd_status bd_start_source(bd_arena *arena, const bd_source *source, const bd_input_options *options,
                          bd_input_stream *stream, bd_scanner *scanner) {
  const bd_input_format *format = bd_input_format_of(source->path);
  if (options->format) BD_CHECK(bd_input_format_named(options->format, &format));
  *scanner = (bd_scanner){.stream = stream, .newline = '\n', .line = 1};
  if (format && format->kind == BD_INPUT_PARQUET) return start_parquet(arena, source, options, scanner);

  const bool is_known = format;
  BD_CHECK(bd_input_stream_open(stream, source->path, options->encoding));
  BD_CHECK(bd_sniff(arena, options, scanner, &format));
  switch (format->kind) {
    case BD_INPUT_PARQUET: return start_parquet(arena, source, options, scanner);
    case BD_INPUT_TABLE: return bd_start_table(arena, options, format, scanner);
    case BD_INPUT_JSON: scanner->layout.syntax = BD_ROWS_JSON; return bd_start_json(arena, options, scanner);
    case BD_INPUT_TEXT: break;
  }
  return start_text(options, stream, is_known);
}
