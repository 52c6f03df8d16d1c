#include "launch/input/start.h"

#include "launch/input/bytes.h"
#include "launch/input/json_fields.h"

bd_status bd_start_source(bd_arena *arena, const bd_source *source, const bd_input_options *options,
                          bd_input_stream *stream, bd_scanner *scanner) {
  const bd_input_format *format = bd_input_format_of(source->path);
  if (options->format) BD_CHECK(bd_input_format_named(options->format, &format));
  *scanner = (bd_scanner){.stream = stream, .newline = '\n', .line = 1};
  BD_CHECK(bd_input_stream_open(stream, source->path, options->encoding));
  const bool json = format ? format->kind == BD_INPUT_JSON : bd_starts_with(bd_input_stream_view(stream, 0, 2), "{\"");
  if (format && !json && format->kind != BD_INPUT_TEXT)
    return bd_fail(BD_ERR_INPUT, "%s: %s is not supported", stream->path, format->name);
  scanner->layout.syntax = json ? BD_ROWS_JSON : BD_ROWS_TEXT;
  return json ? bd_start_json(arena, options, scanner) : BD_OK;
}
