#include "launch/job/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/printable.h"
#include "dist/watchdog.h"
#include "launch/console.h"
#include "launch/job/station.h"

enum { STATS_VERSION = 1 };

void bd_report_to_rank_0(const bd_job *job) {
  if (!job->station || job->requests.rank == 0) return;
  bd_buffer message = {0};
  bd_compose_message(&message, (bd_header){BD_REPORT, .ticket.unit = job->requests.rank,
                                           .progress = bd_station_progress(job->station)});
  bd_call_station(job, 0, BD_MAIN_CALLER, &message);
  bd_buffer_free(&message);
}

static const bd_job *forwarding_job;

static void forward_notice(const char *line) {
  static pthread_mutex_t one_caller = PTHREAD_MUTEX_INITIALIZER;
  bd_buffer message = {0};
  bd_compose_message(&message, (bd_header){.kind = BD_NOTICE});
  bd_buffer_printf(&message, "%s", line);
  pthread_mutex_lock(&one_caller);
  bd_call_station(forwarding_job, 0, BD_NOTICE_CALLER, &message);
  pthread_mutex_unlock(&one_caller);
  bd_buffer_free(&message);
}

void bd_forward_notices(const bd_job *job) {
  forwarding_job = job;
  bd_on_notice(job ? forward_notice : NULL);
}

static void show_progress(const bd_job *job) {
  const bd_progress p = bd_station_progress(job->station);
  const double seconds = bd_now() - job->run_started, limit = job->options->limit;
  double share = job->input_bytes > 0 ? (double)p.input_bytes / job->input_bytes : -1;
  double resumed_share = job->input_bytes > 0 ? (double)p.resumed_input_bytes / job->input_bytes : 0;
  if (limit > 0 && p.counts.rows / limit > share) share = p.counts.rows / limit, resumed_share = p.resumed.rows / limit;
  char details[128];
  const int size = snprintf(details, sizeof details, "%" PRId64 " rows, %s tokens/s", p.counts.rows,
                            bd_rate_in_words((p.counts.tokens - p.resumed.tokens) / seconds).text);
  if (share > resumed_share && share < 1)
    snprintf(details + size, sizeof details - size, ", %s left",
             bd_time_in_words(seconds * (1 - share) / (share - resumed_share)).text);
  bd_console_progress(fmin(share, 1), details);
}

void bd_report_progress(const bd_job *job) {
  static double last;
  const bool shows = job->session->world.rank == 0;
  if (job->options->quiet || bd_now() - last < (shows ? 0.1 : 1)) return;
  last = bd_now();
  (shows ? show_progress : bd_report_to_rank_0)(job);
}

static void print_closing_line(const bd_job *job, const bd_progress *p, double seconds) {
  char resumed[64] = "";
  if (p->resumed.rows) snprintf(resumed, sizeof resumed, "; %" PRId64 " rows were done earlier", p->resumed.rows);
  bd_notice("%" PRId64 " row%s, %" PRId64 " tokens in %s, %s tokens/s; %" PRId64 " truncated, %" PRId64
            " blank, %" PRId64 " skipped%s",
            p->counts.rows, p->counts.rows == 1 ? "" : "s", p->counts.tokens, bd_time_in_words(seconds).text,
            bd_rate_in_words((p->counts.tokens - p->resumed.tokens) / seconds).text, p->counts.truncated,
            p->counts.blank, p->counts.skipped, resumed);
  const int64_t bytes = p->input_bytes - p->resumed_input_bytes;
  if (p->counts.rows != job->options->limit || !job->options->limit || bytes <= 0 || job->input_bytes <= 0) return;
  const double times = (double)job->input_bytes / bytes;
  bd_notice("projected for the whole input: about %s rows, %s and %s of output",
            bd_rate_in_words(times * (p->counts.rows - p->resumed.rows)).text, bd_time_in_words(times * seconds).text,
            bd_bytes_in_words(times * p->output_bytes).text);
}

typedef struct {
  char host[96];
  size_t weight_bytes, activation_bytes, peak_bytes, read_bytes, sent_bytes;
  double seconds[BD_STAGES];
} rank_stats;

/* getrusage would count the process that started this one, too. */
static size_t peak_resident_bytes(void) {
  size_t kilobytes = 0;
  FILE *file = fopen("/proc/self/status", "re");
  for (char line[256]; file && fgets(line, sizeof line, file);)
    if (strncmp(line, "VmHWM:", 6) == 0) kilobytes = strtoull(line + 6, NULL, 10);
  if (file) fclose(file);
  return kilobytes << 10;
}

static rank_stats own_stats(const bd_job *job) {
  const bd_program *program = &job->model.program;
  rank_stats stats = {.weight_bytes = program->weight_bytes, .activation_bytes = program->activation_bytes};
  gethostname(stats.host, sizeof stats.host - 1);
  stats.read_bytes = job->station ? bd_station_read_bytes(job->station) : 0;
  stats.peak_bytes = peak_resident_bytes();
  for (int stage = 0; stage < BD_STAGES; stage++) stats.seconds[stage] = 1e-9 * job->nanoseconds[stage];
  for (bd_op op = 0; op < BD_OP_COUNT; op++)
    if (bd_is_collective(op)) stats.seconds[BD_COMMUNICATE] += program->seconds[op];
  stats.sent_bytes = bd_links_bytes_sent(&job->model.links);
  stats.seconds[BD_COMPUTE] -= stats.seconds[BD_COMMUNICATE];
  return stats;
}

static void describe_rank(bd_buffer *json, int rank, const rank_stats *stats) {
  static const char *const stages[BD_STAGES] = {"read", "tokenize", "compute", "communicate", "wait", "write"};
  bd_buffer_printf(json, "%s\n  {\"rank\":%d,\"host\":", rank ? "," : "", rank);
  bd_json_append_name(json, stats->host);
  bd_buffer_printf(json,
                   ",\"weight_bytes\":%zu,\"activation_bytes\":%zu,\"peak_bytes\":%zu,\"read_bytes\":%zu,"
                   "\"sent_bytes\":%zu,\"seconds\":",
                   stats->weight_bytes, stats->activation_bytes, stats->peak_bytes, stats->read_bytes,
                   stats->sent_bytes);
  for (int stage = 0; stage < BD_STAGES; stage++)
    bd_buffer_printf(json, "%c\"%s\":%.6f", stage ? ',' : '{', stages[stage], stats->seconds[stage]);
  bd_buffer_printf(json, "}}");
}

static bd_status write_stats(const bd_job *job, const bd_progress *p, double run_seconds, const rank_stats *ranks) {
  const bd_session *session = job->session;
  const char *path = job->options->stats;
  bd_buffer json = {0};
  bd_buffer_printf(&json, BD_STATS_OPENING "\"version\":%d,", STATS_VERSION);
  bd_counts_append(&json, &p->counts);
  bd_buffer_printf(&json,
                   ",\"resumed_rows\":%" PRId64 ",\"resumed_tokens\":%" PRId64
                   ",\n \"load_seconds\":%.6f,\"run_seconds\":%.6f,",
                   p->resumed.rows, p->resumed.tokens, job->run_started - job->started, run_seconds);
  const bd_estimate *e = &job->sample.estimate;
  const bd_fidelity *f = &e->checked;
  if (f->rows) bd_buffer_printf(&json, "\"checked_rows\":%" PRId64 ",", f->rows);
  if (e->vectors > 0) bd_buffer_printf(&json, "\"mean_cosine\":%.6f,", e->cosines / e->vectors);
  if (f->choices) bd_buffer_printf(&json, "\"choices\":%" PRId64 ",\"flips\":%" PRId64 ",", f->choices, f->flips);
  if (session->backend) {
    bd_buffer_printf(&json, "\n \"numerics\":");
    bd_numerics_append_json(&json, &session->numerics);
    bd_buffer_printf(&json, ",\n \"paths\":[");
    if (session->backend->gpu) bd_describe_paths(&json, session->backend->gpu->choice.paths, "\"", ",");
    bd_buffer_printf(&json, "],");
  }
  bd_buffer_printf(
      &json, "\"device\":\"%s\",\"dtype\":\"%s\",\"dp\":%d,\"tp\":%d,\"pp\":%d,\"threads\":%d,\n \"ranks\":[",
      session->backend ? session->backend->name : "cpu",
      session->backend ? session->numerics.dtype : bd_dtype_name(BD_I32), job->model.mesh.size[BD_DATA_AXIS],
      job->model.mesh.size[BD_TENSOR_AXIS], job->model.mesh.stages, session->threads);
  for (int rank = 0; rank < session->world.size; rank++) describe_rank(&json, rank, &ranks[rank]);
  bd_buffer_printf(&json, "]}\n");
  struct stat info;
  bd_watchdog_at_files(stat(path, &info) || S_ISREG(info.st_mode)); /* Waiting for a pipe is no stall. */
  const bd_status status = bd_file_write(path, &json);
  bd_watchdog_at_files(false);
  bd_buffer_free(&json);
  return status;
}

static void print_estimate(const bd_job *job) {
  if (!job->sample.estimate.checked.rows) return;
  bd_buffer line = {0};
  bd_estimate_describe(&line, &job->sample.estimate, job->session);
  bd_notice("%.*s", (int)line.size, line.data);
  bd_buffer_free(&line);
}

bd_status bd_report_success(bd_job *job, double run_seconds) {
  const bd_group *world = &job->session->world;
  const bd_progress progress = world->rank ? (bd_progress){0} : bd_station_progress(job->station);
  if (world->rank == 0 && !job->options->quiet) print_estimate(job);
  if (world->rank == 0 && !job->options->quiet) print_closing_line(job, &progress, run_seconds);
  if (!job->options->stats) return BD_OK;
  rank_stats *ranks, mine = own_stats(job);
  if (BD_NEW(&job->arena, ranks, world->size) != BD_OK) bd_console_abort();
  bd_gather_all(world, &mine, ranks, sizeof mine);
  return bd_agree(world, world->rank ? BD_OK : write_stats(job, &progress, run_seconds, ranks));
}
