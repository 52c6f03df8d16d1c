/* 0.2.0 counted the rows that it cut, but did not mark their records. Its unfinished work is continued as it is, and
 * gets the marks in a copy at the end. */
#include <stdlib.h>
#include <string.h>

#include "launch/output/sink.h"

#define RECORD_START "{\"row\":"
#define RECORD_END "}\n"

enum { BLOCK_BYTES = 1 << 20 };

bool bd_has_unmarked_cuts(const bd_yield *yield, const char *lines) {
  static const char ending[] = BD_TRUNCATED_MEMBER RECORD_END;
  return yield->counts.truncated && !memmem(lines, yield->bytes[BD_LINES], ending, strlen(ending));
}

typedef struct {
  const int64_t *next, *end;
} cut_rows;

/* Records come in the order of their rows, and a row may have several. */
static bool is_of_cut_row(cut_rows *cuts, const char *record) {
  const int64_t row = strtoll(record + strlen(RECORD_START), NULL, 10);
  while (cuts->next < cuts->end && *cuts->next < row) cuts->next++;
  return cuts->next < cuts->end && *cuts->next == row;
}

static bd_status copy_marked(FILE *lines, cut_rows *cuts, bd_yield *part, const bd_file_draft *copy) {
  bd_status status = BD_OK;
  bd_buffer block = {0};
  char *record = NULL;
  size_t room = 0;
  for (int64_t left = part->bytes[BD_LINES]; left > 0;) {
    const ssize_t size = getline(&record, &room, lines);
    if (size < (ssize_t)strlen(RECORD_START RECORD_END))
      BD_TRY(bd_fail(BD_ERR_IO, "cannot write %s: its records have changed", copy->target));
    left -= size;
    const bool is_cut = is_of_cut_row(cuts, record);
    part->informative_lines |= is_cut;
    bd_buffer_append(&block, record, size - strlen(RECORD_END));
    bd_buffer_printf(&block, "%s" RECORD_END, is_cut ? BD_TRUNCATED_MEMBER : "");
    if (block.size < BLOCK_BYTES && left > 0) continue;
    BD_TRY(bd_buffer_status(&block));
    BD_TRY(bd_write(copy->descriptor, copy->target, block.data, block.size));
    block.size = 0;
  }
done:
  free(record);
  bd_buffer_free(&block);
  return status;
}

bd_status bd_mark_cuts(const bd_sink *sink) {
  const int64_t *rows = (const int64_t *)sink->unmarked_cuts.data;
  cut_rows cuts = {rows, rows + sink->unmarked_cuts.size / sizeof *rows};
  for (int64_t part = 0; part < bd_part_count(sink); part++) {
    bd_path from, to;
    bd_file_draft copy;
    BD_CHECK(bd_part_path(from, sink, part, bd_stream_endings[BD_LINES]));
    BD_CHECK(bd_part_path(to, sink, part, BD_MARKED_ENDING));
    BD_CHECK(bd_draft_open(&copy, to));
    FILE *lines = fopen(from, "re");
    const bd_status status = lines ? copy_marked(lines, &cuts, bd_part(sink, part), &copy) : bd_fail_on("read", from);
    if (lines) fclose(lines);
    BD_CHECK(bd_draft_close(&copy, status));
  }
  return BD_OK;
}
