#include "launch/input/stream.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <zstd_errors.h>

#include "launch/input/format.h"
#include "launch/input/signatures.h"

enum { READ_BYTES = 128 << 10, MAGIC_BYTES = 4, GZIP_WRAPPER = 16 };

/* Each `pull` appends some bytes, and none only at the end. */
typedef bd_status pull(bd_input_stream *stream, bd_buffer *to);

static bd_status pull_stored(bd_input_stream *stream, bd_buffer *to) {
  char *room = bd_buffer_reserve(to, READ_BYTES);
  if (!room) return bd_buffer_status(to);
  const ssize_t got = TEMP_FAILURE_RETRY(read(stream->descriptor, room, READ_BYTES));
  if (got < 0) return bd_fail(BD_ERR_IO, "cannot read %s: %s", stream->path, strerror(errno));
  to->size += got;
  stream->stored_bytes += got;
  return BD_OK;
}

static bd_status damaged(const bd_input_stream *stream, const char *reason) {
  return bd_fail(BD_ERR_INPUT, "%s is cut off or damaged: %s", stream->path, reason);
}

static bd_status decompress_gzip(bd_input_stream *stream, ZSTD_outBuffer *out) {
  z_stream *gzip = &stream->gzip;
  ZSTD_inBuffer *unread = &stream->unread;
  if (!stream->within_member) {
    /* Writers that fill whole blocks pad a member with zeros. */
    while (unread->pos < unread->size && !((const char *)unread->src)[unread->pos]) unread->pos++;
    if (unread->pos == unread->size) return BD_OK;
    inflateReset(gzip);
  }
  gzip->next_in = (Bytef *)stream->unread.src + stream->unread.pos;
  gzip->avail_in = stream->unread.size - stream->unread.pos;
  gzip->next_out = out->dst;
  gzip->avail_out = out->size;
  const int code = inflate(gzip, Z_NO_FLUSH);
  stream->unread.pos = stream->unread.size - gzip->avail_in;
  out->pos = out->size - gzip->avail_out;
  stream->within_member = code != Z_STREAM_END;
  return code >= 0 || code == Z_BUF_ERROR ? BD_OK : damaged(stream, gzip->msg ? gzip->msg : zError(code));
}

static bd_status decompress_zstd(bd_input_stream *stream, ZSTD_outBuffer *out) {
  const size_t code = ZSTD_decompressStream(stream->zstd, out, &stream->unread);
  stream->within_member = code != 0;
  if (ZSTD_getErrorCode(code) == ZSTD_error_memory_allocation)
    return bd_fail(BD_ERR_MEMORY, "out of memory for the window with which %s was compressed", stream->path);
  return ZSTD_isError(code) ? damaged(stream, ZSTD_getErrorName(code)) : BD_OK;
}

/* Both libraries verify a member as it ends. Whatever follows it has to be another. */
static bd_status pull_decompressed(bd_input_stream *stream, bd_buffer *to) {
  if (!stream->compressed.data) return pull_stored(stream, to);
  ZSTD_outBuffer out = {bd_buffer_reserve(to, READ_BYTES), READ_BYTES, 0};
  if (!out.dst) return bd_buffer_status(to);
  do {
    if (stream->unread.pos == stream->unread.size) {
      stream->compressed.size = 0;
      BD_CHECK(pull_stored(stream, &stream->compressed));
      stream->unread = (ZSTD_inBuffer){stream->compressed.data, stream->compressed.size, 0};
    }
    if (stream->unread.size || stream->within_member)
      BD_CHECK(stream->zstd ? decompress_zstd(stream, &out) : decompress_gzip(stream, &out));
  } while (!out.pos && stream->unread.size);
  to->size += out.pos;
  return !out.pos && stream->within_member ? damaged(stream, "it ends early") : BD_OK;
}

static void drop_front(bd_buffer *buffer, size_t bytes) {
  if (bytes) memmove(buffer->data, buffer->data + bytes, buffer->size -= bytes);
}

static bd_status convert(bd_input_stream *stream, bool last, bd_buffer *to) {
  enum { LONGEST_OUTPUT = 16 };
  char *in = stream->encoded.data;
  size_t in_left = stream->encoded.size;
  for (bool more = true; more;) {
    size_t out_left = in_left + LONGEST_OUTPUT;
    char *out = bd_buffer_reserve(to, out_left + 1);
    if (!out) return bd_buffer_status(to);
    /* With no input, iconv gives up a letter that it held back in case an accent followed. */
    const bool flush = last && !in_left;
    const int error = iconv(stream->converter, flush ? NULL : &in, &in_left, &out, &out_left) == (size_t)-1 ? errno : 0;
    if (error == EILSEQ || (error == EINVAL && last)) {
      const size_t skipped = bd_min(stream->code_unit, in_left);
      in += skipped;
      in_left -= skipped;
      *out++ = '\xff';
    }
    to->size = out - to->data;
    more = last ? !flush : error && error != EINVAL;
  }
  drop_front(&stream->encoded, stream->encoded.size - in_left);
  return BD_OK;
}

static bd_status pull_content(bd_input_stream *stream, bd_buffer *to) {
  if (stream->parquet) return stream->parquet->read(stream->parquet_reader, to, &stream->parquet_share);
  if (!stream->converter) return pull_decompressed(stream, to);
  const size_t before = to->size;
  for (bool last = false; !last && to->size == before;) {
    const size_t held = stream->encoded.size;
    BD_CHECK(pull_decompressed(stream, &stream->encoded));
    last = stream->encoded.size == held;
    BD_CHECK(convert(stream, last, to));
  }
  return BD_OK;
}

static bd_status fill(bd_input_stream *stream, pull *source, size_t size) {
  while (!stream->ended && stream->window.size < size) {
    const size_t before = stream->window.size;
    BD_CHECK(source(stream, &stream->window));
    stream->ended = stream->window.size == before;
  }
  return BD_OK;
}

/* Turns what the window holds into the input of a new stage. */
static void hand_window_to(bd_input_stream *stream, bd_buffer *stage) {
  *stage = stream->window;
  stream->window = (bd_buffer){0};
  stream->ended = false;
}

static bool window_starts_with(const bd_input_stream *stream, const char *bytes, size_t size) {
  return stream->window.size >= size && memcmp(stream->window.data, bytes, size) == 0;
}

/* It may open with a frame that holds no content, as pzstd's files do. */
static bool is_zstd(const bd_buffer *head) {
  if (head->size < MAGIC_BYTES) return false;
  uint32_t magic;
  memcpy(&magic, head->data, sizeof magic);
  magic = le32toh(magic);
  return magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

/* Its default refuses the windows of `zstd --long`. */
static bool open_zstd(bd_input_stream *stream) {
  stream->zstd = ZSTD_createDStream();
  const int largest = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
  return stream->zstd && !ZSTD_isError(ZSTD_DCtx_setParameter(stream->zstd, ZSTD_d_windowLogMax, largest));
}

static bd_status start_decompressing(bd_input_stream *stream) {
  BD_CHECK(fill(stream, pull_stored, MAGIC_BYTES));
  if (stream->window.size < MAGIC_BYTES && bd_has_compressed_name(stream->path))
    return damaged(stream, "it ends early");
  const bool gzip = window_starts_with(stream, "\x1f\x8b", 2);
  const bool zstd = is_zstd(&stream->window);
  if (!gzip && !zstd) return BD_OK;

  hand_window_to(stream, &stream->compressed);
  stream->unread = (ZSTD_inBuffer){stream->compressed.data, stream->compressed.size, 0};
  const bool ready = zstd ? open_zstd(stream) : inflateInit2(&stream->gzip, GZIP_WRAPPER + MAX_WBITS) == Z_OK;
  return ready ? BD_OK : bd_fail(BD_ERR_MEMORY, "out of memory for decompressing %s", stream->path);
}

static bd_status open_converter(const char *encoding, iconv_t *out) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1)
    return bd_fail(BD_ERR_USAGE, "--encoding %s is not known; `iconv -l` lists the names, such as cp1252", encoding);
  *out = converter;
  return BD_OK;
}

/* Four zero bytes are four characters in most encodings, two in UTF-16 and one in UTF-32. */
static bd_status measure_code_unit(const char *encoding, size_t *bytes) {
  iconv_t converter;
  BD_CHECK(open_converter(encoding, &converter));
  char zeros[4] = {0}, characters[4], *in = zeros, *out = characters;
  iconv(converter, &in, &(size_t){sizeof zeros}, &out, &(size_t){sizeof characters});
  iconv_close(converter);
  *bytes = out > characters ? sizeof zeros / (out - characters) : 1;
  return BD_OK;
}

bd_status bd_encoding_check(const char *encoding) { return measure_code_unit(encoding, &(size_t){0}); }

static bd_status start_converting(bd_input_stream *stream, const char *encoding) {
  static const struct {
    const char *bytes, *encoding;
    size_t size;
  } marks[] = {{"\xef\xbb\xbf", "UTF-8", 3},
               {"\xff\xfe\0\0", "UTF-32LE", 4},
               {"\0\0\xfe\xff", "UTF-32BE", 4},
               {"\xff\xfe", "UTF-16LE", 2},
               {"\xfe\xff", "UTF-16BE", 2}};
  for (size_t i = 0; i < BD_COUNT(marks); i++) {
    if (!window_starts_with(stream, marks[i].bytes, marks[i].size)) continue;
    drop_front(&stream->window, marks[i].size);
    encoding = marks[i].encoding;
    break;
  }
  if (!encoding || strcasecmp(encoding, "UTF-8") == 0) return BD_OK;
  BD_CHECK(measure_code_unit(encoding, &stream->code_unit));
  BD_CHECK(open_converter(encoding, &stream->converter));
  hand_window_to(stream, &stream->encoded);
  return convert(stream, false, &stream->window);
}

const char *bd_source_label(const char *path) { return strcmp(path, "-") == 0 ? "standard input" : path; }

bd_status bd_input_stream_open(bd_input_stream *stream, const char *path, const char *encoding) {
  const bool is_stdin = strcmp(path, "-") == 0;
  *stream = (bd_input_stream){.path = bd_source_label(path)};
  stream->descriptor = is_stdin ? STDIN_FILENO : TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC));
  if (stream->descriptor < 0) return bd_fail(BD_ERR_IO, "cannot read %s: %s", path, strerror(errno));
  stream->owns_descriptor = !is_stdin;
  BD_CHECK(start_decompressing(stream));
  BD_CHECK(fill(stream, pull_decompressed, BD_SIGNATURE_BYTES));
  BD_CHECK(bd_refuse_by_signature(stream->path, (bd_text){stream->window.data, stream->window.size}));
  return start_converting(stream, encoding);
}

bd_status bd_input_stream_open_parquet(bd_input_stream *stream, const char *path) {
  *stream = (bd_input_stream){.path = path};
  const bd_status status = bd_parquet_find(&stream->parquet);
  if (status != BD_OK) return bd_fail(status, "%s: %s", path, bd_error());
  BD_CHECK(stream->parquet->open(path, &stream->parquet_reader));
  bd_buffer_reserve(&stream->window, READ_BYTES);
  return bd_buffer_status(&stream->window);
}

bd_status bd_input_stream_fill(bd_input_stream *stream, int64_t keep_from, int64_t until) {
  drop_front(&stream->window, keep_from - stream->window_offset);
  stream->window_offset = keep_from;
  return fill(stream, pull_content, until - keep_from);
}

int64_t bd_input_stream_stored(const bd_input_stream *stream, int64_t offset, int64_t file_bytes) {
  const int64_t content = stream->window_offset + stream->window.size;
  const int64_t unread = stream->unread.size - stream->unread.pos;
  const double stored = stream->parquet ? stream->parquet_share * file_bytes : stream->stored_bytes - unread;
  return content ? stored / content * offset : 0;
}

void bd_input_stream_close(bd_input_stream *stream) {
  if (stream->parquet_reader) stream->parquet->close(stream->parquet_reader);
  if (stream->converter) iconv_close(stream->converter);
  inflateEnd(&stream->gzip);
  ZSTD_freeDStream(stream->zstd);
  if (stream->owns_descriptor) close(stream->descriptor);
  bd_buffer_free(&stream->window);
  bd_buffer_free(&stream->compressed);
  bd_buffer_free(&stream->encoded);
  *stream = (bd_input_stream){0};
}
