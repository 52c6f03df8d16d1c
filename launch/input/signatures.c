#include "launch/input/signatures.h"

#include <string.h>

#define BYTES(literal) \
  { literal, sizeof(literal) - 1 }
#define RECOMPRESS "; unpack it, pipe it in unpacked, or use gzip or zstd"
#define EXTRACT "; extract it, and give its files or their folder"
#define EXPORT "; export it as text, CSV, JSON or Parquet"

static const struct {
  size_t offset;
  bd_text bytes;
  const char *description;
} signatures[] = {
    {4, BYTES("1AY&SY"), "compressed with bzip2" RECOMPRESS},
    {4, BYTES("\x17rE8P\x90"), "compressed with bzip2" RECOMPRESS}, /* and empty */
    {0, BYTES("\xfd\x37zXZ"), "compressed with xz" RECOMPRESS},
    {0, BYTES("]\0\0\x80\0"), "compressed with lzma" RECOMPRESS},
    {0, BYTES("\x04\x22\x4d\x18"), "compressed with lz4" RECOMPRESS},
    {0, BYTES("\xff\x06\0\0sNaPpY"), "compressed with Snappy" RECOMPRESS},
    {0, BYTES("\x1f\x9d"), "compressed with compress" RECOMPRESS},
    {0, BYTES("\x1f\x8b"), "compressed twice; unpack it once"},
    {0, BYTES("\x28\xb5\x2f\xfd"), "compressed twice; unpack it once"},
    {257, BYTES("ustar\0"), "a tar archive" EXTRACT},
    {257, BYTES("ustar  \0"), "a tar archive" EXTRACT},
    {0, BYTES("7z\xbc\xaf\x27\x1c"), "a 7z archive" EXTRACT},
    {0, BYTES("Rar!\x1a\x07"), "a RAR archive" EXTRACT},
    {0, BYTES("PK\3\4"), "a zip file, such as .xlsx; extract it, or save it as CSV"},
    {0, BYTES("\xd0\xcf\x11\xe0"), "an .xls or .doc file" EXPORT},
    {0, BYTES("%PDF-1."), "a PDF file" EXPORT},
    {0, BYTES("\x93NUMPY"), "a NumPy file" EXPORT},
    {0, BYTES("ARROW1"), "an Arrow file" EXPORT},
    {0, BYTES("Obj\1"), "an Avro file" EXPORT},
    {0, BYTES("SQLite format 3\0"), "an SQLite database" EXPORT},
};

bd_status bd_refuse_by_signature(const char *path, bd_text head) {
  for (size_t i = 0; i < BD_COUNT(signatures); i++) {
    const bd_text bytes = signatures[i].bytes;
    const size_t offset = signatures[i].offset;
    if (head.size >= offset + bytes.size && memcmp(head.data + offset, bytes.data, bytes.size) == 0)
      return bd_fail(BD_ERR_INPUT, "%s is %s", path, signatures[i].description);
  }
  return BD_OK;
}
