#include "launch/output/sink.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launch/output/moves.h"

enum { EARLY_SYNC_BYTES = 2 << 20 };

const char *const bd_stream_endings[BD_STREAMS] = {"lines", "vectors", "errors"};

bd_status bd_part_path(bd_path path, const bd_sink *sink, int64_t part, const char *ending) {
  char name[64];
  snprintf(name, sizeof name, "part-%" PRId64 ".%s", part, ending);
  return bd_workshop_path(path, &sink->workshop, name);
}

static bd_yield *last_part(const bd_sink *sink) { return bd_part(sink, bd_part_count(sink) - 1); }

/* Vectors start after room for the .npy header, which stays zeros until the file is whole. */
int64_t bd_stream_size(const bd_yield *part, int stream) {
  return part->bytes[stream] + (stream == BD_VECTORS ? BD_NPY_HEADER_BYTES : 0);
}

static int64_t end_of(const bd_sink *sink, int stream) { return bd_stream_size(last_part(sink), stream); }

static void close_files(bd_sink *sink) {
  for (int stream = 0; stream < BD_STREAMS; stream++) {
    if (sink->files[stream] >= 0) close(sink->files[stream]);
    sink->files[stream] = -1;
  }
}

static bd_status write_npy_header(const bd_sink *sink) {
  enum { PREFIX_BYTES = 10, TEXT_BYTES = BD_NPY_HEADER_BYTES - PREFIX_BYTES };
  const bd_output *output = sink->output;
  char description[TEXT_BYTES],
      header[BD_NPY_HEADER_BYTES + 1] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, TEXT_BYTES, 0};
  snprintf(description, sizeof description,
           "{'descr': '<f%zu', 'fortran_order': False, 'shape': (%" PRId64 ", %" PRId64 "), }",
           bd_dtype_size(output->dtype), last_part(sink)->records, output->width);
  snprintf(header + PREFIX_BYTES, TEXT_BYTES + 1, "%-*s\n", TEXT_BYTES - 1, description);
  if (lseek(sink->files[BD_VECTORS], 0, SEEK_SET)) return bd_fail_on("write", sink->target);
  return bd_write(sink->files[BD_VECTORS], sink->target, header, BD_NPY_HEADER_BYTES);
}

/* Whether a stream of the last part becomes one of the user's files as it is. */
static bool is_published(const bd_sink *sink, int stream) {
  const bd_format format = sink->output->format;
  if (stream == BD_ERRORS) return last_part(sink)->bytes[BD_ERRORS];
  if (stream == BD_VECTORS) return format == BD_NPY;
  return format == BD_JSONL || (format == BD_NPY && last_part(sink)->informative_lines);
}

/* A failure to write may be reported only to the descriptors that wrote. */
static bd_status end_part(bd_sink *sink) {
  if (sink->output->format == BD_NPY) BD_CHECK(write_npy_header(sink));
  for (int stream = 0; stream < BD_STREAMS; stream++) {
    if (is_published(sink, stream)) BD_CHECK(bd_sync_written(sink->files[stream], sink->target, end_of(sink, stream)));
    BD_CHECK(bd_close_written(&sink->files[stream], sink->target));
  }
  return BD_OK;
}

static bd_status start_part(bd_sink *sink) {
  if (bd_part_count(sink)) BD_CHECK(end_part(sink));
  bd_buffer_append(&sink->parts, &(bd_yield){0}, sizeof(bd_yield));
  BD_CHECK(bd_buffer_status(&sink->parts));
  for (int stream = 0; stream < BD_STREAMS; stream++) {
    bd_path path;
    BD_CHECK(bd_part_path(path, sink, bd_part_count(sink) - 1, bd_stream_endings[stream]));
    sink->files[stream] = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (sink->files[stream] < 0) return bd_fail_on("write", path);
  }
  return BD_OK;
}

/* Drops whatever lies past the finished chunks, and leaves each file ready for the next. */
static bd_status trim_part(bd_sink *sink) {
  for (int stream = 0; stream < BD_STREAMS; stream++)
    BD_CHECK(bd_truncate(sink->files[stream], sink->target, end_of(sink, stream)));
  return BD_OK;
}

static bool part_is_full(const bd_sink *sink) { return last_part(sink)->counts.rows == sink->output->part_rows; }

static void count(bd_sink *sink, const bd_yield *yield, uint64_t input_hash) {
  bd_yield *part = last_part(sink);
  bd_counts_add(&sink->counts, &yield->counts);
  bd_counts_add(&part->counts, &yield->counts);
  part->records += yield->records;
  part->informative_lines |= yield->informative_lines;
  for (int stream = 0; stream < BD_STREAMS; stream++) part->bytes[stream] += yield->bytes[stream];
  sink->input_hash = input_hash;
}

static bool output_is_intact(const bd_sink *sink, const bd_journal_entry *entry, bd_buffer *bytes) {
  bytes->size = 0;
  for (int stream = 0; stream < BD_STREAMS; stream++) {
    struct stat file;
    const int64_t size = entry->yield.bytes[stream];
    if (size && (fstat(sink->files[stream], &file) || file.st_size - end_of(sink, stream) < size)) return false;
    char *to = bd_buffer_reserve(bytes, size);
    if (!to || bd_read_at(sink->files[stream], sink->target, to, size, end_of(sink, stream)) != BD_OK) return false;
    bytes->size += size;
  }
  return bd_hash_yield(&entry->yield, bytes->data) == entry->output_hash;
}

/* Moves the reader past an entry's rows. Sets `*changed`, without failing, if they are not the journal's. */
static bd_status pass_rows(const bd_sink *sink, bd_reader *reader, const bd_journal_entry *entry, bd_buffer *bytes,
                           bool *changed) {
  int64_t rows;
  bytes->size = 0;
  BD_CHECK(sink->output->check_stop());
  BD_CHECK(bd_reader_next(reader, INT64_MAX, entry->yield.counts.rows, bytes, &rows));
  *changed = rows != entry->yield.counts.rows || bd_reader_hash(reader) != entry->input_hash;
  return BD_OK;
}

static bd_status replay(bd_sink *sink, bd_reader *reader, bool *input_changed) {
  bd_status status = BD_OK;
  bd_buffer bytes = {0};
  for (bd_journal_entry entry; bd_journal_next(&sink->journal, &entry);) {
    if (part_is_full(sink)) {
      BD_TRY(trim_part(sink));
      BD_TRY(start_part(sink));
    }
    if (!output_is_intact(sink, &entry, &bytes)) {
      bd_notice("%s is damaged from row %" PRId64 ", so the work is redone from there", sink->workshop.path,
                sink->counts.rows);
      break;
    }
    const bool needs_marks = bd_has_unmarked_cuts(&entry.yield, bytes.data);
    if (needs_marks && sink->output->reads_whole_rows) {
      bd_set_error(BD_CUT_BY_0_2);
      *input_changed = true;
      break;
    }
    BD_TRY(pass_rows(sink, reader, &entry, &bytes, input_changed));
    if (*input_changed) {
      bd_set_error("the input has changed within rows %" PRId64 " to %" PRId64 ", or 0.2.0 read them differently",
                   sink->counts.rows, sink->counts.rows + entry.yield.counts.rows - 1);
      break;
    }
    if (needs_marks)
      BD_TRY(
          sink->find_cut_rows(sink->job, (bd_text){bytes.data, bytes.size}, sink->counts.rows, &sink->unmarked_cuts));
    count(sink, &entry.yield, entry.input_hash);
  }
done:
  bd_buffer_free(&bytes);
  return status;
}

static void forget_work(bd_sink *sink) {
  sink->parts.size = sink->unmarked_cuts.size = 0;
  sink->counts = (bd_counts){0};
  close_files(sink);
}

static bd_status start_afresh(bd_sink *sink) {
  forget_work(sink);
  sink->holds_work = sink->superseded = false;
  BD_CHECK(bd_workshop_clear(&sink->workshop));
  BD_CHECK(bd_journal_restart(&sink->journal, sink->output->identity));
  BD_CHECK(start_part(sink));
  return trim_part(sink);
}

/* Tells whether the journal covers exactly the reader's rows. */
static bd_status covers_input(bd_sink *sink, bd_reader *reader, bool *covers) {
  bd_status status = BD_OK;
  bd_buffer bytes = {0};
  bool changed = false;
  int64_t more = 0;
  for (bd_journal_entry entry; !changed && bd_journal_next(&sink->journal, &entry);) {
    BD_TRY(pass_rows(sink, reader, &entry, &bytes, &changed));
    bd_counts_add(&sink->counts, &entry.yield.counts);
  }
  if (!changed && sink->counts.rows < sink->most_rows) BD_TRY(bd_reader_next(reader, INT64_MAX, 1, &bytes, &more));
  *covers = !changed && !more;
done:
  bd_buffer_free(&bytes);
  return status;
}

/* After a kill among the renames. Unless they were this job's, their files are like any others in the way. */
static bd_status recover(bd_sink *sink, bd_reader *reader, bool same_job, bool *reread) {
  bool moved;
  BD_CHECK(bd_moves_recover(&sink->workshop, &moved));
  if (same_job && moved) BD_CHECK(covers_input(sink, reader, &sink->published));
  *reread = same_job && moved && !sink->published;
  if (!sink->published) return start_afresh(sink);
  bd_workshop_close(&sink->workshop, false);
  return BD_OK;
}

/* If the journal is another job's, leaves the difference in bd_error(). */
static bd_status open_journal(bd_sink *sink, bool *same_job) {
  bd_text identity;
  BD_CHECK(bd_journal_open(&sink->journal, sink->workshop.lock, sink->workshop.path, &identity));
  *same_job = identity.size && bd_same_identity(identity, sink->output->identity) == BD_OK;
  return BD_OK;
}

static bool has_chunks(bd_sink *sink) { return bd_journal_next(&sink->journal, &(bd_journal_entry){0}); }

/* With the reason in bd_error(). */
static bd_status may_start_again(const bd_sink *sink) {
  if (sink->output->overwrite) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "cannot continue the work in %s: %s; --overwrite starts again", sink->workshop.path,
                 bd_error());
}

static bd_status take_up_work(bd_sink *sink, bd_reader *reader, bool *reread) {
  bool same_job;
  BD_CHECK(open_journal(sink, &same_job));
  if (bd_workshop_has(sink->output, sink->target, BD_MOVES)) return recover(sink, reader, same_job, reread);
  if (same_job) {
    BD_CHECK(start_part(sink));
    BD_CHECK(replay(sink, reader, reread));
    if (!*reread) {
      sink->holds_work = sink->counts.rows;
      BD_CHECK(bd_journal_continue(&sink->journal));
      return trim_part(sink);
    }
  } else if (!has_chunks(sink)) {
    return start_afresh(sink);
  }
  BD_CHECK(may_start_again(sink));
  forget_work(sink);
  sink->superseded = true;
  return BD_OK;
}

bd_status bd_sink_open(bd_sink *sink, const bd_output *output, const char *target, int64_t most_rows) {
  *sink = (bd_sink){.output = output, .most_rows = most_rows, .workshop.lock = -1, .files = {-1, -1, -1}};
  const bool is_standard_output = strcmp(target, "-") == 0;
  BD_CHECK(bd_path_printf(sink->target, "%s", is_standard_output ? "standard output" : target));
  if (output->kind == BD_TO_STREAM) {
    sink->files[BD_LINES] = is_standard_output ? dup(STDOUT_FILENO) : open(target, O_WRONLY | O_APPEND | O_CLOEXEC);
    return sink->files[BD_LINES] < 0 ? bd_fail_on("write", sink->target) : BD_OK;
  }
  BD_CHECK(bd_workshop_open(&sink->workshop, output, target));
  struct stat journal;
  sink->holds_work =
      fstat(sink->workshop.lock, &journal) || journal.st_size || bd_workshop_has(output, target, BD_MOVES);
  return BD_OK;
}

bd_status bd_sink_recover(bd_sink *sink) {
  if (!bd_workshop_has(sink->output, sink->target, BD_MOVES)) return BD_OK;
  BD_CHECK(bd_moves_recover(&sink->workshop, &(bool){false}));
  sink->holds_work = false;
  BD_CHECK(bd_truncate(sink->workshop.lock, sink->workshop.path, 0));
  return bd_workshop_clear(&sink->workshop);
}

static bd_status note_old_file(const bd_listed_file *file, void *old_file) {
  return file->is_main && bd_file_exists(file->path) ? bd_path_printf(old_file, "%s", file->path) : BD_OK;
}

static bd_status check_names_are_free(bd_sink *sink) {
  BD_CHECK(bd_receipt_visit(&sink->replaced, note_old_file, sink->old_file));
  for (bd_role role = 0; role < BD_ROLES; role++) {
    bd_listed_file file = {.is_main = role == BD_MAIN_FILE};
    BD_CHECK(bd_role_path(file.path, sink->output, sink->target, role));
    BD_CHECK(bd_receipt_may_create(&sink->replaced, sink->output, file.path));
    BD_CHECK(note_old_file(&file, sink->old_file));
  }
  return BD_OK;
}

bd_status bd_sink_resume(bd_sink *sink, bd_reader *reader, bool *reread) {
  const uint64_t hash_of_no_rows = bd_reader_hash(reader);
  *reread = false;
  if (sink->output->kind == BD_TO_STREAM) return BD_OK;
  BD_CHECK(take_up_work(sink, reader, reread));
  if (sink->published) return BD_OK;
  if (!sink->counts.rows) sink->input_hash = hash_of_no_rows;
  BD_CHECK(check_names_are_free(sink));
  bd_workshop_restrict(&sink->workshop, sink->old_file);
  return BD_OK;
}

bd_status bd_sink_retire(bd_sink *sink) {
  bool same_job;
  BD_CHECK(open_journal(sink, &same_job));
  if (!same_job && has_chunks(sink)) BD_CHECK(may_start_again(sink));
  bd_workshop_close(&sink->workshop, false);
  return BD_OK;
}

/* A stream has nothing beside it, so its skipped rows are reported as they come. */
static bd_status write_to_stream(bd_sink *sink, const bd_yield *yield, const char *bytes) {
  const char *error = bytes + yield->bytes[BD_LINES], *end = error + yield->bytes[BD_ERRORS];
  for (const char *stop; (stop = memchr(error, '\n', end - error)); error = stop + 1)
    bd_notice("skipped %.*s", (int)(stop - error), error);
  bd_counts_add(&sink->counts, &yield->counts);
  return bd_write(sink->files[BD_LINES], sink->target, bytes, yield->bytes[BD_LINES]);
}

/* The disk can work while the job does. Parquet is made from the streams, which are then dropped. */
static void sync_early(const bd_sink *sink, const bd_yield *written) {
  if (sink->output->format == BD_PARQUET) return;
  const int stream = sink->output->format == BD_NPY ? BD_VECTORS : BD_LINES;
  const int64_t first = end_of(sink, stream) / EARLY_SYNC_BYTES;
  const int64_t blocks = (end_of(sink, stream) + written->bytes[stream]) / EARLY_SYNC_BYTES - first;
  if (blocks) bd_start_sync(sink->files[stream], first * EARLY_SYNC_BYTES, blocks * EARLY_SYNC_BYTES);
}

bd_status bd_sink_write(bd_sink *sink, const bd_yield *yield, const char *bytes, uint64_t input_hash) {
  if (sink->output->kind == BD_TO_STREAM) return write_to_stream(sink, yield, bytes);
  BD_CHECK(bd_workshop_check(&sink->workshop));
  if (sink->superseded) BD_CHECK(start_afresh(sink));
  if (part_is_full(sink)) {
    BD_CHECK(start_part(sink));
    BD_CHECK(trim_part(sink));
  }
  const char *next = bytes;
  for (int stream = 0; stream < BD_STREAMS; next += yield->bytes[stream++])
    BD_CHECK(bd_write(sink->files[stream], sink->target, next, yield->bytes[stream]));
  BD_CHECK(bd_journal_append(&sink->journal, &(bd_journal_entry){*yield, input_hash, bd_hash_yield(yield, bytes)}));
  sync_early(sink, yield);
  count(sink, yield, input_hash);
  sink->holds_work = true;
  return BD_OK;
}

bd_status bd_sink_seal(bd_sink *sink) {
  BD_CHECK(bd_workshop_check(&sink->workshop));
  return end_part(sink);
}

void bd_sink_disown(bd_sink *sink) {
  sink->holds_work = sink->superseded || bd_workshop_has(sink->output, sink->target, BD_MOVES);
}

void bd_sink_close(bd_sink *sink) {
  close_files(sink);
  bd_journal_close(&sink->journal);
  bd_workshop_close(&sink->workshop, sink->holds_work);
  bd_buffer_free(&sink->parts);
  bd_buffer_free(&sink->unmarked_cuts);
}
