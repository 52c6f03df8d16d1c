#include "launch/input/newline.h"

#include <ctype.h>
#include <inttypes.h>

#include "launch/input/bytes.h"

enum { FIRST_LOOK_BYTES = 4 << 10 };

typedef struct {
  int64_t returns, feeds; /* the CR of a CRLF is neither */
} breaks;

/* Stops once the LFs have caught up, which for most files is at the first. A table's quoted cells may hold either;
 * the quote of 5" opens none. */
static breaks count_breaks(bd_text text, bool skips_quotes) {
  breaks found = {0};
  bool quoted = false;
  for (size_t i = 0; i < text.size; i++) {
    const char byte = text.data[i];
    if (skips_quotes && byte == '"') quoted = !quoted && (!i || !isalnum((unsigned char)text.data[i - 1]));
    if (quoted) continue;
    if (byte == '\r' && i + 1 < text.size && text.data[i + 1] != '\n' && text.data[i + 1] != '\r') found.returns++;
    if (byte == '\n' && ++found.feeds >= found.returns) break;
  }
  return found;
}

/* A first line that holds CRs looks like a file of short lines, up to its end. So this looks as far as a row goes. */
static bd_status look_ahead(const bd_scanner *scanner, bool skips_quotes, breaks *found) {
  for (size_t size = FIRST_LOOK_BYTES;; size *= 2) {
    BD_CHECK(bd_input_stream_fill(scanner->stream, scanner->offset, scanner->offset + size));
    const bd_text text = bd_input_stream_view(scanner->stream, scanner->offset, size);
    *found = count_breaks(text, skips_quotes);
    const bool is_settled = found->feeds && found->feeds >= found->returns;
    /* A JSON array may be one line of any length. */
    const bool is_array = !found->returns && size >= BD_PREVIEW_BYTES && bd_starts_with(bd_trim(text), "[");
    if (is_settled || is_array || text.size < size || size >= BD_MAX_ROW_BYTES) return BD_OK;
  }
}

bd_status bd_find_newline(bd_scanner *scanner, const bd_input_format *format, bool stated) {
  breaks found;
  const bool is_text = !format || format->kind == BD_INPUT_TEXT;
  BD_CHECK(look_ahead(scanner, format && format->kind == BD_INPUT_TABLE && format->quoting != BD_QUOTES_NEVER, &found));
  scanner->newline = found.returns > found.feeds && !(is_text && found.feeds) ? '\r' : '\n';
  if (!is_text || stated || !found.feeds || found.returns <= found.feeds) return BD_OK;
  return bd_fail(BD_ERR_INPUT,
                 "%s has %" PRId64 " CR and %" PRId64
                 " LF line breaks; give --input-format text if only LF ends a row, "
                 "or else change each CR to LF",
                 scanner->stream->path, found.returns, found.feeds);
}
