/* A source's content as UTF-8, seen through a window that slides forward: decompressed, converted, without its
 * byte-order mark, and for Parquet as JSON lines. Offsets count from the start of that content. */
#pragma once

#include <iconv.h>
#include <zlib.h>
#include <zstd.h>

#include "launch/parquet/parquet.h"

/* A zeroed one may be closed. */
typedef struct {
  const char *path; /* for messages */
  bd_buffer window;
  int64_t window_offset;
  bool ended; /* nothing follows the window */

  int descriptor;
  bool owns_descriptor;
  int64_t stored_bytes; /* read so far */

  bd_buffer compressed; /* unallocated if the source is not compressed */
  ZSTD_inBuffer unread; /* a cursor in it, for either library */
  z_stream gzip;
  ZSTD_DStream *zstd;
  bool within_member; /* which zstd calls a frame */

  iconv_t converter;
  bd_buffer encoded;
  size_t code_unit;

  const bd_parquet_module *parquet;
  bd_parquet_reader *parquet_reader;
  double parquet_share;
} bd_input_stream;

/* What messages call the source. */
const char *bd_source_label(const char *path);

bd_status bd_encoding_check(const char *encoding);

/* A byte-order mark wins over `encoding`, which may be NULL. What is not valid in the encoding becomes the byte 0xFF,
 * so that it spoils only its own row. The stream must not move afterwards. */
bd_status bd_input_stream_open(bd_input_stream *stream, const char *path, const char *encoding);

/* The caller selects columns before it fills the window. */
bd_status bd_input_stream_open_parquet(bd_input_stream *stream, const char *path);

/* Reads until the window reaches `until` or the content ends. What lies before `keep_from` is dropped. */
bd_status bd_input_stream_fill(bd_input_stream *stream, int64_t keep_from, int64_t until);

/* What the window holds from `offset` on, but no more than `most` bytes. */
static inline bd_text bd_input_stream_view(const bd_input_stream *stream, int64_t offset, int64_t most) {
  const int64_t skipped = offset - stream->window_offset;
  return (bd_text){stream->window.data + skipped, bd_min(stream->window.size - skipped, most)};
}

/* About how many stored bytes the content before `offset` took, in a file of `file_bytes`. */
int64_t bd_input_stream_stored(const bd_input_stream *stream, int64_t offset, int64_t file_bytes);

void bd_input_stream_close(bd_input_stream *stream);
