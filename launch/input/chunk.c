#include "launch/input/chunk.h"

#include <endian.h>
#include <string.h>

enum { SIZE_BITS = 28 };
_Static_assert(BD_MAX_ROW_BYTES < 1 << SIZE_BITS, "a row's size and its form share a word");

typedef struct __attribute__((packed)) {
  uint64_t line;
  uint32_t form_and_size;
} frame;

static const char *take(bd_text *chunk, size_t size) {
  const char *front = chunk->data;
  *chunk = (bd_text){front + size, chunk->size - size};
  return front;
}

static void put_string(bd_buffer *chunk, const char *string) { bd_buffer_append(chunk, string, strlen(string) + 1); }

static const char *take_string(bd_text *chunk) { return take(chunk, strlen(chunk->data) + 1); }

static void put_number(bd_buffer *chunk, int32_t number) {
  const uint32_t word = htole32(number);
  bd_buffer_append(chunk, &word, sizeof word);
}

static int32_t take_number(bd_text *chunk) {
  uint32_t word;
  memcpy(&word, take(chunk, sizeof word), sizeof word);
  return le32toh(word);
}

void bd_chunk_put_origin(bd_buffer *chunk, bd_row_origin origin) {
  put_string(chunk, origin.path);
  put_number(chunk, origin.is_parquet);
}

bd_row_origin bd_chunk_take_origin(bd_text *chunk) {
  const char *path = take_string(chunk);
  return (bd_row_origin){path, take_number(chunk)};
}

void bd_chunk_put_layout(bd_buffer *chunk, const bd_row_layout *layout) {
  put_number(chunk, layout->syntax);
  put_number(chunk, layout->delimiter);
  put_number(chunk, layout->padded);
  put_number(chunk, layout->columns);
  put_number(chunk, layout->field_count);
  for (int i = 0; i < layout->field_count; i++) {
    put_string(chunk, layout->fields[i].name);
    put_string(chunk, layout->fields[i].key);
    put_number(chunk, layout->syntax == BD_ROWS_TABLE ? layout->fields[i].column : 0);
  }
}

bd_status bd_chunk_take_layout(bd_arena *arena, bd_text *chunk, bd_row_layout *layout) {
  layout->syntax = take_number(chunk);
  layout->delimiter = take_number(chunk);
  layout->padded = take_number(chunk);
  layout->columns = take_number(chunk);
  layout->field_count = take_number(chunk);
  BD_CHECK(BD_NEW(arena, layout->fields, layout->field_count));
  for (int i = 0; i < layout->field_count; i++) {
    layout->fields[i].name = take_string(chunk);
    layout->fields[i].key = take_string(chunk);
    layout->fields[i].column = take_number(chunk);
  }
  return BD_OK;
}

void bd_chunk_put_row(bd_buffer *chunk, const bd_raw_row *row) {
  const frame head = {htole64(row->line), htole32(row->form << SIZE_BITS | row->bytes.size)};
  char *room = bd_buffer_reserve(chunk, sizeof head + row->bytes.size);
  if (!room) return;
  memcpy(mempcpy(room, &head, sizeof head), row->bytes.data, row->bytes.size);
  chunk->size += sizeof head + row->bytes.size;
}

bd_raw_row bd_chunk_take_row(bd_text *chunk) {
  frame head;
  memcpy(&head, take(chunk, sizeof head), sizeof head);
  const uint32_t word = le32toh(head.form_and_size), size = word & ((1 << SIZE_BITS) - 1);
  return (bd_raw_row){{take(chunk, size), size}, le64toh(head.line), word >> SIZE_BITS};
}
