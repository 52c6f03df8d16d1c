#include "launch/output/journal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"

#define MAGIC "bert_dist journal "
#define VERSION "1"

enum { NUMBERS = 10, LINE_BYTES = 21 * (NUMBERS + 2) + 1 };

static size_t print_yield(char *line, const bd_yield *y) {
  const int64_t numbers[NUMBERS] = {y->counts.rows,      y->counts.tokens,    y->counts.truncated, y->counts.blank,
                                    y->counts.skipped,   y->records,          y->bytes[BD_LINES],  y->bytes[BD_VECTORS],
                                    y->bytes[BD_ERRORS], y->informative_lines};
  size_t size = 0;
  for (int i = 0; i < NUMBERS; i++) size += snprintf(line + size, LINE_BYTES - size, "%" PRId64 " ", numbers[i]);
  return size;
}

uint64_t bd_hash_yield(const bd_yield *yield, const char *bytes) {
  char line[LINE_BYTES];
  const size_t size = print_yield(line, yield);
  return XXH3_64bits_withSeed(bytes, bd_yield_bytes(yield), XXH3_64bits(line, size));
}

/* The replay borrows the descriptor: on NFS, closing a duplicate could release the lock. */
static ssize_t read_journal(void *cookie, char *to, size_t bytes) {
  return read(((bd_journal *)cookie)->descriptor, to, bytes);
}

static bool read_line(bd_journal *journal) {
  journal->size += journal->line_size;
  const ssize_t size = getline(&journal->line, &journal->line_capacity, journal->replay);
  journal->line_size = size > 0 && journal->line[size - 1] == '\n' ? size : 0;
  return journal->line_size;
}

bd_status bd_journal_open(bd_journal *journal, int descriptor, const char *place, bd_text *identity) {
  *journal = (bd_journal){.place = place, .descriptor = descriptor};
  *identity = (bd_text){0};
  journal->replay = fopencookie(journal, "r", (cookie_io_functions_t){.read = read_journal});
  if (!journal->replay) return bd_fail_on("read", place);
  if (!read_line(journal)) return BD_OK;
  if (strcmp(journal->line, MAGIC VERSION "\n") != 0)
    return bd_fail(BD_ERR_IO,
                   "%s has a journal that this release cannot read (\"%.*s\"); use a newer release, or remove it",
                   place, (int)bd_min(journal->line_size - 1, 40), journal->line);
  if (read_line(journal)) *identity = (bd_text){journal->line, journal->line_size};
  return BD_OK;
}

bool bd_journal_next(bd_journal *journal, bd_journal_entry *entry) {
  if (!read_line(journal)) return false;
  int64_t n[NUMBERS];
  char *end = journal->line;
  for (int i = 0; i < NUMBERS; i++) {
    n[i] = strtoll(end, &end, 10);
    if (n[i] < 0 || n[i] > INT64_MAX / BD_STREAMS) return false;
  }
  entry->yield = (bd_yield){{n[0], n[1], n[2], n[3], n[4]}, n[5], {n[6], n[7], n[8]}, n[9]};
  entry->input_hash = strtoull(end, &end, 16);
  entry->output_hash = strtoull(end, &end, 16);
  return *end == '\n' && n[0] > 0;
}

bd_status bd_journal_continue(bd_journal *journal) {
  bd_journal_close(journal);
  return bd_truncate(journal->descriptor, journal->place, journal->size);
}

bd_status bd_journal_restart(bd_journal *journal, const char *identity) {
  journal->size = 0;
  BD_CHECK(bd_journal_continue(journal));
  return dprintf(journal->descriptor, MAGIC VERSION "\n%s\n", identity) < 0 ? bd_fail_on("write", journal->place)
                                                                            : BD_OK;
}

bd_status bd_journal_append(bd_journal *journal, const bd_journal_entry *entry) {
  char line[LINE_BYTES];
  size_t size = print_yield(line, &entry->yield);
  size += snprintf(line + size, sizeof line - size, "%016" PRIx64 " %016" PRIx64 "\n", entry->input_hash,
                   entry->output_hash);
  return bd_write(journal->descriptor, journal->place, line, size);
}

void bd_journal_close(bd_journal *journal) {
  if (journal->replay) fclose(journal->replay);
  free(journal->line);
  journal->replay = NULL;
  journal->line = NULL;
}
