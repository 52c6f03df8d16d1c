/* `bert_dist plan`: which layout a job would get and why, and what its ranks would hold and do. */
#include "launch/plan/plan.h"

#include <inttypes.h>

#include "base/printable.h"
#include "base/words.h"
#include "dist/hosts.h"
#include "launch/commands.h"
#include "launch/output/guard.h"
#include "model/arithmetic.h"
#include "model/hardware.h"
#include "model/trial.h"

enum { MOST_RANKS = 1 << 16, USUAL_GPUS_PER_HOST = 8 };

typedef struct {
  bd_session *session;
  const bd_options *options;
  bd_model model;
  bd_rates rates;
  bd_question question;
  bd_batch_shape shapes[BD_MOST_SHAPES];
  int shape_count;
  bd_buffer origin; /* of the rates, in words */
  bd_buffer text;
} plan;

static bd_status describe_cluster(plan *p) {
  bd_hardware hardware;
  BD_CHECK(bd_hardware_parse(p->options->hardware, &hardware));
  BD_CHECK(bd_agree(&p->session->world, bd_session_describe_backend(p->session, &hardware)));
  BD_CHECK(bd_resolve_numerics(p->session, &p->model));
  const int64_t usual = hardware.is_host ? p->question.ranks : USUAL_GPUS_PER_HOST, given = p->options->ranks_per_host;
  p->rates = bd_hardware_rates(&hardware, &p->model.checkpoint->config, (int)(given ? given : usual));
  bd_buffer_printf(&p->origin, "described: %s", hardware.source);
  return BD_OK;
}

/* Ranks that are only imagined would share their host's cores and memory, but have a GPU each. */
static bd_status imagine_ranks(plan *p) {
  bd_session *session = p->session;
  const bool on_cpus = session->backend->device->is_host;
  const int64_t launched_per_host = p->rates.ranks_per_host, megabytes = session->options.rank_megabytes;
  if (p->options->ranks_per_host || session->world.size == launched_per_host)
    p->rates.ranks_per_host = (int)(p->options->ranks_per_host ? p->options->ranks_per_host : p->question.ranks);
  const int64_t per_host = bd_min(p->rates.ranks_per_host, p->question.ranks);
  if (on_cpus && per_host != launched_per_host)
    session->rank_memory =
        megabytes ? (size_t)megabytes * 1000000 : session->rank_memory * launched_per_host / per_host;

  bd_hardware like;
  BD_CHECK(bd_hardware_parse(on_cpus ? "zen5" : "h100", &like));
  const bd_rates assumed = bd_hardware_rates(&like, &p->model.checkpoint->config, 1);
  const bool needed[BD_DISTANCES] = {per_host > 1, per_host < p->question.ranks};
  for (bd_distance distance = 0; distance < BD_DISTANCES; distance++) {
    if (!needed[distance] || bd_peaks_of(&p->rates).links[distance].bandwidth > 0) continue;
    p->rates.links[distance] = assumed.links[distance];
    bd_buffer_printf(&p->origin, "; links %s assumed as for --hardware %s",
                     distance == BD_WITHIN_HOST ? "within a host" : "between hosts", like.name);
  }
  return BD_OK;
}

static bd_status measure_cluster(plan *p) {
  bd_path kept_in;
  BD_CHECK(bd_session_open_backend(p->session));
  BD_CHECK(bd_resolve_numerics(p->session, &p->model));
  bd_order_by_host(&p->session->world);
  BD_CHECK(bd_recall_rates(p->session, &p->model.checkpoint->config, &p->rates, kept_in));
  bd_buffer_printf(&p->origin, "measured here%s%s", *kept_in ? ", and kept in " : "", kept_in);
  return imagine_ranks(p);
}

static void describe_rates(plan *p) {
  const bd_peaks peaks = bd_peaks_of(&p->rates);
  const int per_host = p->rates.ranks_per_host, ranks = p->question.ranks;
  bd_buffer_printf(&p->text, "Rates    %s\n         products %sFLOP/s, their weights %s/s",
                   bd_printable(p->origin.data).text, bd_rate_in_words(peaks.product_rate).text,
                   bd_bytes_in_words(peaks.memory_bandwidth).text);
  for (bd_distance distance = 0; distance < BD_DISTANCES; distance++)
    if (distance == BD_WITHIN_HOST ? bd_min(per_host, ranks) > 1 : per_host < ranks)
      bd_buffer_printf(&p->text, "; %s %s/s after %.1f us",
                       distance == BD_WITHIN_HOST ? "within a host" : "between hosts",
                       bd_bytes_in_words(peaks.links[distance].bandwidth).text, 1e6 * peaks.links[distance].latency);
  bd_buffer_printf(&p->text, "\n");
}

static void describe_choice(plan *p) {
  const bd_model *model = &p->model;
  const bd_session *session = p->session;
  const bd_config *c = &model->checkpoint->config;
  const bd_layout *layout = &model->layout;
  bd_buffer *out = &p->text;
  bd_buffer_printf(out, "Model    %s for %s: %d layers, hidden %d, %d heads, vocabulary %d\n",
                   bd_printable(session->options.name).text, bd_command_name(model->task), c->layers, c->hidden,
                   c->heads, c->vocabulary);
  bd_buffer_printf(out, "Device   %s (%s), %s\n", session->backend->name, session->backend->description,
                   session->numerics.dtype);
  bd_buffer_printf(out, "Numerics ");
  bd_numerics_describe(out, &session->numerics);
  if (bd_is_on_trial(session))
    bd_buffer_printf(out, "\n         unless the weights, which plan does not read, need more exact ones");
  bd_buffer_printf(out, "\n");
  bd_buffer_printf(out, "Ranks    %d, with %d on a host and %s for each\n", p->question.ranks,
                   (int)bd_min(p->rates.ranks_per_host, p->question.ranks),
                   bd_bytes_in_words(session->rank_memory).text);
  describe_rates(p);
  bd_buffer_printf(out, "Mesh     data %d x pipeline %d x tensor %d%s%s: %s\n", model->mesh.size[BD_DATA_AXIS],
                   layout->pp, layout->tp, layout->splits_tokens ? ", sequence parallel" : "",
                   layout->overlaps ? ", overlapped" : "", model->mesh_reason);
  bd_buffer_printf(out, "Batch    up to %" PRId64 " tokens, in rows of up to %d\n", model->batch_bounds.of[BD_TOKENS],
                   model->max_length);
}

static bd_status write_drawing(const plan *p) {
  bd_buffer drawing = {0};
  bd_draw_graph(&drawing, &p->model, bd_printable(p->session->options.name).text);
  const bd_status status = bd_file_write(p->options->dot, &drawing);
  bd_buffer_free(&drawing);
  return status;
}

/* Local. */
static bd_status print_plan(plan *p, bd_layout layout) {
  bd_buffer_printf(&p->text, "\nB: every rank has all. S0, S1: split along that dimension. P: each has a summand.\n");
  for (int stage = 0; stage < layout.pp; stage++) {
    const int rank = bd_stage_rank(&(bd_mesh){.stages = layout.pp}, stage) * layout.tp;
    BD_CHECK(bd_model_compile_share(&p->model, p->session, p->question.ranks, rank, layout));
    bd_describe_stage(&p->text, &p->model, p->shapes[0]);
  }
  BD_CHECK(bd_buffer_status(&p->text));
  if (p->options->dot) BD_CHECK(write_drawing(p));
  fputs(p->text.data, stdout);
  return BD_OK;
}

static bd_status make_plan(plan *p) {
  bd_session *session = p->session;
  if (p->question.ranks > MOST_RANKS) return bd_fail(BD_ERR_USAGE, "plan takes at most %d ranks", MOST_RANKS);
  const bd_output guard = {.overwrite = p->options->overwrite};
  const char *dot = session->world.rank ? NULL : p->options->dot;
  BD_CHECK(bd_agree(&session->world, dot ? bd_check_report_path(&guard, "--dot", dot, BD_DRAWING_OPENING) : BD_OK));
  BD_CHECK(bd_model_open(&p->model, session, bd_task_named(p->options->task), false));
  if (p->options->shapes) BD_CHECK(bd_parse_shapes(p->options->shapes, p->shapes, &p->shape_count));
  for (int i = 0; i < p->shape_count; i++)
    if (p->shapes[i].length > p->model.max_length)
      return bd_fail(BD_ERR_USAGE, "--shapes: a row has at most %d tokens, as --max-length says", p->model.max_length);
  BD_CHECK(p->options->hardware ? describe_cluster(p) : measure_cluster(p));
  BD_CHECK(bd_agree(&session->world, bd_buffer_status(&p->origin)));
  p->question.shape = p->shapes[0];
  BD_CHECK(bd_model_choose(&p->model, session, &p->question));
  describe_choice(p);

  const bd_layout layout = p->model.layout;
  if (!p->shape_count) p->shapes[p->shape_count++] = bd_goal_shape(&p->model, session, 0);
  for (int i = 0; i < p->shape_count; i++) {
    p->question.shape = p->shapes[i];
    BD_CHECK(bd_describe_candidates(&p->text, &p->model, session, &p->question, layout));
  }
  return bd_agree(&session->world, session->world.rank ? BD_OK : print_plan(p, layout));
}

bd_status bd_run_plan(bd_session *session, const bd_options *options) {
  const int launched = session->world.size;
  const int64_t ranks = options->ranks  ? options->ranks
                        : launched == 1 ? bd_max(options->model.tp, 1) * bd_max(options->model.pp, 1)
                                        : launched;
  plan p = {session, options, .question = {.ranks = (int)bd_min(ranks, MOST_RANKS + 1), .rates = &p.rates}};
  const bd_status status = make_plan(&p);
  bd_model_close(&p.model);
  bd_buffer_free(&p.origin);
  bd_buffer_free(&p.text);
  return status;
}
