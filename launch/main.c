#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/module.h"
#include "dist/cores.h"
#include "dist/watchdog.h"
#include "dist/world.h"
#include "launch/commands.h"
#include "launch/console.h"
#include "launch/job/job.h"

enum { DEFAULT_TIMEOUT_SECONDS = 300 };

static const char example[] =
    "\nTo embed a file on two ranks that share the model:\n"
    "  mpirun -np 2 bert_dist embed --model sentence-transformers/all-MiniLM-L6-v2 --tp 2 \\\n"
    "      --input passages.jsonl --output vectors.npy\n"
    "`bert_dist --help` lists the commands.\n";

/* Ranks that differ in their program or their command line would exchange nonsense, or hang. */
static bd_status check_ranks_match(const bd_group *world, char **argv) {
  if (world->size == 1) return BD_OK;
  bd_arena arena = {0};
  bd_text program = {0};
  const bd_status status = bd_agree(world, bd_file_read(&arena, bd_own_program(), &program));
  const uint64_t build = XXH3_64bits(program.data, program.size);
  bd_arena_free(&arena);
  BD_CHECK(status);
  BD_CHECK(bd_require_same(world, build, "the build of bert_dist"));
  uint64_t command_line = 0;
  while (*++argv) command_line = XXH3_64bits_withSeed(*argv, strlen(*argv), command_line);
  return bd_require_same(world, command_line, "the command line");
}

static bd_status run_command(bd_session *session, const bd_options *options) {
  switch (options->command) {
    case BD_PLAN: return bd_run_plan(session, options);
    case BD_BENCH: return bd_run_bench(session, options);
    case BD_DOCTOR: return bd_run_doctor(session);
    case BD_NO_COMMAND:
      BD_CHECK(bd_run_doctor(session));
      if (session->world.rank == 0) fputs(example, stdout);
      return BD_OK;
    default: return bd_run_job(session, options);
  }
}

static bd_status run(bd_session *session, const bd_options *options) {
  session->options = options->model;
  if (options->model.threads > BD_MOST_THREADS)
    return bd_fail(BD_ERR_USAGE, "--threads takes at most %d", BD_MOST_THREADS);
  BD_CHECK(bd_claim_cores(&session->world, &session->threads));
  const char *openmp_threads = getenv("OMP_NUM_THREADS");
  const int64_t asked = options->model.threads ? options->model.threads
                        : openmp_threads       ? strtol(openmp_threads, NULL, 10)
                                               : 0;
  if (asked > 0) session->threads = bd_min(asked, BD_MOST_THREADS);
  omp_set_num_threads(session->threads); /* Also a rank with a GPU has them load its weights. */

  bd_status status = bd_watchdog_start(&session->world, options->timeout ? options->timeout : DEFAULT_TIMEOUT_SECONDS,
                                       bd_console_abort);
  if (status == BD_OK) status = run_command(session, options);
  if (session->backend) session->backend->close(session->backend);
  bd_watchdog_stop();
  return status;
}

static int exit_code(bd_status status) { return status == BD_OK ? 0 : status == BD_ERR_USAGE ? 2 : 1; }

static cpu_set_t cores_at_start;

static void note_cores_at_start(void) { sched_getaffinity(0, sizeof cores_at_start, &cores_at_start); }

/* Runs before the OpenMP runtime loads. */
__attribute__((section(".preinit_array"), used)) static void (*const before_libraries)(void) = note_cores_at_start;

/* Repeats the command line as the kernel got it. Under ld.so, that has the loader and its options before main's. */
static void restart(void) {
  bd_path self;
  bd_buffer words = {0};
  FILE *line = realpath("/proc/self/exe", self) ? fopen("/proc/self/cmdline", "re") : NULL;
  if (!line) return;
  char *word = NULL;
  for (size_t room = 0; getdelim(&word, &room, '\0', line) > 0; word = NULL)
    bd_buffer_append(&words, &word, sizeof word);
  free(word);
  fclose(line);
  bd_buffer_append(&words, &(char *){NULL}, sizeof word);
  if (!words.failed) execv(self, (char **)words.data);
  bd_buffer_free(&words);
}

/* The OpenMP runtime reads its settings as it loads, so the only way to change them is to start again. By default its
 * threads spin for milliseconds at a barrier, which halves the speed when another process wants one of the cores.
 * Asked to bind threads, it pins all of a rank's to one core before the ranks have shared the cores out. */
static void restart_with_openmp_settings(void) {
  static const char *const bindings[] = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"};
  bool changed = !getenv("GOMP_SPINCOUNT") && !getenv("OMP_WAIT_POLICY") && setenv("GOMP_SPINCOUNT", "3000", 1) == 0;
  for (size_t i = 0; i < BD_COUNT(bindings); i++) changed |= getenv(bindings[i]) && unsetenv(bindings[i]) == 0;
  if (!changed) return;
  sched_setaffinity(0, sizeof cores_at_start, &cores_at_start);
  restart();
}

/* Closing a duplicate makes NFS report what it could not write. */
static bd_status flush_standard_output(void) {
  if (fflush(stdout) || ferror(stdout)) return bd_fail_on("write", "standard output");
  return bd_close_written(&(int){dup(STDOUT_FILENO)}, "standard output");
}

/* Needs no MPI, which may be unable to start here, as within a Slurm step. */
static int describe_program(const bd_options *options) {
  if (bd_is_later_rank_of_mpirun()) return EXIT_SUCCESS;
  if (options->help) bd_print_help(stdout, options->command);
  if (!options->help) puts("bert_dist " BD_VERSION);
  const bd_status status = flush_standard_output();
  if (status != BD_OK) bd_console_line(bd_error());
  return exit_code(status);
}

static int run_in_world(char **argv, const bd_options *options, bd_status parsed) {
  bd_session session = {0};
  bd_status status = bd_world_start(&session.world);
  bd_console_open(session.world.rank);
  if (status == BD_OK) status = check_ranks_match(&session.world, argv);
  if (status == BD_OK) status = bd_agree(&session.world, parsed);
  if (status == BD_OK) status = run(&session, options);
  if (status == BD_OK) status = flush_standard_output();
  fflush(stdout);
  status = bd_agree(&session.world, status);
  if (status != BD_OK && session.world.rank == 0) bd_console_line(bd_error());
  bd_world_end(exit_code(status));
  return exit_code(status);
}

int main(int argc, char **argv) {
  restart_with_openmp_settings();
  /* A closed pipe and a file size limit become errors with messages. */
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  bd_job_stop_on(SIGUSR1);

  bd_arena arena = {0};
  bd_options options;
  const bd_status parsed = bd_parse_options(&arena, argc, argv, &options);
  const bool describes = parsed == BD_OK && (options.help || options.version);
  const int code = describes ? describe_program(&options) : run_in_world(argv, &options, parsed);
  bd_arena_free(&arena);
  return code;
}
