#include "launch/input/start.h"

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

bd_status bd_start_source(bd_arena *arena, const bd_source *source, const bd_input_options *options,
                          bd_input_stream *stream, bd_scanner *scanner) {
  const bd_input_format *format = bd_input_format_of(source->path);
  if (options->format) BD_CHECK(bd_input_format_named(options->format, &format));
  *scanner = (bd_scanner){.stream = stream, .newline = '\n', .line = 1};
  if (format && format->kind == BD_INPUT_PARQUET) return start_parquet(arena, source, options, scanner);

  BD_CHECK(bd_input_stream_open(stream, source->path, options->encoding));
  BD_CHECK(bd_sniff(options, scanner, &format));
  switch (format->kind) {
    case BD_INPUT_PARQUET: return start_parquet(arena, source, options, scanner);
    case BD_INPUT_TABLE: return bd_start_table(arena, options, format, scanner);
    case BD_INPUT_JSON: scanner->layout.syntax = BD_ROWS_JSON; return bd_start_json(arena, options, scanner);
    case BD_INPUT_TEXT: break;
  }
  const bool has_pairs = options->pair_field || options->needs_pair;
  if (!(options->id_field || options->keep_fields || has_pairs) || !stream->window.size) return BD_OK;
  return bd_fail(BD_ERR_INPUT, "%s is read as plain text, which has no field for %s; see --input-format", stream->path,
                 has_pairs           ? "a pair's second text"
                 : options->id_field ? "--id-field"
                                     : "--keep-fields");
}
