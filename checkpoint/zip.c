#include "checkpoint/zip.h"

#include <string.h>

#include "base/file.h"

#define PACKED __attribute__((packed))

/* The records of the format, with only the fields that are used named. */
typedef struct PACKED {
  char signature[4], skipped[8];
  uint32_t directory_size, directory_start;
  uint16_t comment_size;
} end_record;

typedef struct PACKED {
  char signature[4], skipped[4];
  uint64_t end_start;
  uint32_t disks;
} zip64_locator;

typedef struct PACKED {
  char signature[4], skipped[36];
  uint64_t directory_size, directory_start;
} zip64_end_record;

typedef struct PACKED {
  char signature[4], versions[4];
  uint16_t flags, method;
  char skipped[8];
  uint32_t stored_size, size;
  uint16_t name_size, extra_size, comment_size;
  char attributes[8];
  uint32_t header_start;
} directory_record;

typedef struct PACKED {
  char signature[4], skipped[22];
  uint16_t name_size, extra_size;
} local_header;

enum { MAX_DIRECTORY_BYTES = 16 << 20, ENCRYPTED = 1, ZIP64_FIELD = 1 };

#define damaged(what) bd_fail(BD_ERR_MODEL, "its zip is damaged: " what)

static bool is_within(const bd_tensor_file *file, uint64_t start, uint64_t size) {
  return start <= (uint64_t)file->size && size <= file->size - start;
}

static bd_status read_record(const bd_tensor_file *file, uint64_t start, const char *signature, void *out,
                             size_t size) {
  if (!is_within(file, start, size)) return damaged("a record lies outside the file");
  BD_CHECK(bd_read_at(file->descriptor, file->path, out, size, (int64_t)start));
  return memcmp(out, signature, strlen(signature)) == 0 ? BD_OK : damaged("a record is not in its place");
}

/* torch.save writes no comment, so the end record ends the file. */
static bd_status read_directory(bd_arena *arena, const bd_tensor_file *file, bd_text *out) {
  struct PACKED {
    zip64_locator locator;
    end_record end;
  } tail = {0};
  if (file->size >= (int64_t)sizeof tail) BD_CHECK(read_record(file, file->size - sizeof tail, "", &tail, sizeof tail));
  if (memcmp(tail.end.signature, "PK\5\6", 4) != 0)
    return bd_fail(BD_ERR_MODEL, "it does not end with a zip directory: " BD_CUT_OFF);
  zip64_end_record end = {.directory_size = tail.end.directory_size, .directory_start = tail.end.directory_start};
  if (memcmp(tail.locator.signature, "PK\6\7", 4) == 0)
    BD_CHECK(read_record(file, tail.locator.end_start, "PK\6\6", &end, sizeof end));

  if (end.directory_size > (uint64_t)bd_min(file->size, MAX_DIRECTORY_BYTES))
    return damaged("its directory is too large");
  char *directory;
  BD_CHECK(BD_NEW(arena, directory, end.directory_size));
  *out = (bd_text){directory, end.directory_size};
  return read_record(file, end.directory_start, "", directory, out->size);
}

/* Moves past `size` bytes, and gives them, if there are so many. */
static bool take(bd_text *input, size_t size, bd_text *out) {
  if (size > input->size) return false;
  *out = (bd_text){input->data, size};
  *input = (bd_text){input->data + size, input->size - size};
  return true;
}

static bool take_copy(bd_text *input, void *out, size_t size) {
  bd_text taken;
  return take(input, size, &taken) && memcpy(out, taken.data, size);
}

/* The extra field that holds, in order, each number too large for its place in the record. Empty if there is none. */
static bd_text zip64_field(bd_text extra) {
  struct {
    uint16_t id, size;
  } header;
  bd_text field;
  while (take_copy(&extra, &header, sizeof header) && take(&extra, header.size, &field))
    if (header.id == ZIP64_FIELD) return field;
  return (bd_text){0};
}

static bd_status read_entry(bd_arena *arena, const bd_tensor_file *file, bd_text *directory, bd_zip_entry *entry) {
  directory_record record;
  bd_text name, extra, comment;
  if (!take_copy(directory, &record, sizeof record) || memcmp(record.signature, "PK\1\2", 4) != 0 ||
      !take(directory, record.name_size, &name) || !take(directory, record.extra_size, &extra) ||
      !take(directory, record.comment_size, &comment))
    return damaged("its directory cannot be read");
  BD_CHECK(bd_arena_printf(arena, &entry->name, "%.*s", (int)name.size, name.data));
  if (record.method || record.flags & ENCRYPTED)
    return bd_fail(BD_ERR_MODEL, "its entry %s is compressed or encrypted, which torch.save never does", entry->name);

  enum { SIZE, STORED_SIZE, HEADER_START };
  uint64_t numbers[] = {record.size, record.stored_size, record.header_start};
  bd_text wide = zip64_field(extra);
  for (size_t i = 0; i < BD_COUNT(numbers); i++)
    if (numbers[i] == UINT32_MAX && !take_copy(&wide, &numbers[i], sizeof *numbers))
      return damaged("a zip64 number is missing");

  local_header header;
  BD_CHECK(read_record(file, numbers[HEADER_START], "PK\3\4", &header, sizeof header));
  const uint64_t start = numbers[HEADER_START] + sizeof header + header.name_size + header.extra_size;
  if (numbers[SIZE] != numbers[STORED_SIZE] || !is_within(file, start, numbers[SIZE]))
    return damaged("an entry's size is not possible");
  entry->bytes = (bd_range){(int64_t)start, (int64_t)numbers[SIZE]};
  return BD_OK;
}

bd_status bd_zip_list(bd_arena *arena, const bd_tensor_file *file, const bd_zip_entry **out) {
  bd_text directory;
  BD_CHECK(read_directory(arena, file, &directory));
  for (*out = NULL; directory.size;) {
    bd_zip_entry *entry;
    BD_CHECK(BD_NEW(arena, entry, 1));
    BD_CHECK(read_entry(arena, file, &directory, entry));
    entry->next = *out;
    *out = entry;
  }
  return BD_OK;
}
