#include "launch/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "dist/world.h"

static const char *const summaries[] = {
    [BD_EMBED] = "one vector for each row",
    [BD_FILL_MASK] = "the likeliest tokens at each mask",
    [BD_CLASSIFY] = "a label and scores for each row or pair",
    [BD_RERANK] = "a relevance score for each pair of a query and a document",
    [BD_TAG] = "the entities in each row",
    [BD_ANSWER] = "the stretch of each context that answers its question",
    [BD_TOKENIZE] = "the token ids of each row",
    [BD_PLAN] = "print placements, collectives, fused steps and memory, without loading weights",
    [BD_BENCH] = "time the model on each mesh, on fixed shapes or on your rows",
    [BD_DOCTOR] = "check ranks, devices, kernels and collectives",
};

enum {
  EMBED = 1 << BD_EMBED,
  FILL_MASK = 1 << BD_FILL_MASK,
  PLAN = 1 << BD_PLAN,
  BENCH = 1 << BD_BENCH,
  DOCTOR = 1 << BD_DOCTOR,
  ANSWER_JOB = 1 << BD_ANSWER,
  WINDOWS = EMBED | 1 << BD_TAG | ANSWER_JOB,
  TOKENIZE = 1 << BD_TOKENIZE,
  SCORES = 1 << BD_CLASSIFY | 1 << BD_RERANK,
  PROMPTS = EMBED | 1 << BD_RERANK,
  PAIRS = SCORES | ANSWER_JOB | TOKENIZE,
  JOBS = (1 << BD_TASKS) - 1,
  MODELS = JOBS | PLAN | BENCH,
  MESHES = MODELS & ~TOKENIZE,
  ALL = MODELS | DOCTOR,
  DEVICES = (ALL & ~TOKENIZE) | 1 << BD_NO_COMMAND,
};

typedef enum { FLAG, ANSWER, TEXT, LIST, CHOICE, COUNT, BIG_COUNT, SECONDS } kind;

typedef struct {
  const char *name, *argument; /* a choice's argument lists its words */
  kind kind;
  unsigned commands;
  size_t field;
  const char *help;
} option;

#define AT(field) offsetof(bd_options, field)

/* clang-format off */
static const option options[] = {
  {"--model", "MODEL", TEXT, ALL, AT(model.name), "a folder, a hub name[@revision], or random:tiny|mini|base|large|xl"},
  {"--input", "PATH", LIST, JOBS | BENCH, AT(inputs), "files, folders, or - for standard input; may repeat"},
  {"--text", "TEXT", LIST, JOBS, AT(texts), "a literal row; may repeat"},
  {"--pair", "TEXT", LIST, PAIRS, AT(pairs), "the second text of a --text; several may share one --text"},
  {"--output",  "PATH", TEXT, JOBS, AT(output), "a .npy, .jsonl or .parquet file, folder/, or - for standard output"},
  {"--format", "npy|jsonl|parquet", CHOICE, JOBS, AT(format), "of the output, where its name does not say"},
  {"--output-dtype", "fp32|fp16", CHOICE, EMBED, AT(output_dtype), "of vectors in .npy and Parquet (fp32)"},
  {"--overwrite", "", FLAG, JOBS | BENCH | PLAN, AT(overwrite), "replace an existing output, and finished work that no longer fits"},

  {"--text-field", "NAME", LIST, JOBS | BENCH, AT(text_fields), "the column or key of the text; several are joined by a space"},
  {"--pair-field", "NAME", TEXT, PAIRS, AT(input.pair_field), "the column or key of the document, context or second text"},
  {"--id-field", "NAME", TEXT, JOBS, AT(input.id_field), "the column or key of the id"},
  {"--keep-fields", "A,B", TEXT, JOBS, AT(input.keep_fields), "columns or keys to copy to the output"},
  {"--input-format", "FORMAT", TEXT, JOBS | BENCH, AT(input.format), "text, jsonl, json, csv, tsv or parquet, where the name does not say"},
  {"--encoding", "NAME", TEXT, JOBS | BENCH, AT(input.encoding), "of the input, as iconv names it (UTF-8, or what a BOM says)"},
  {"--header", "LINE", TEXT, JOBS | BENCH, AT(input.header), "a table's header line, from 1, or none"},

  {"--pooling", "MODE", TEXT, EMBED | PLAN, AT(model.pooling), "cls, mean, max, mean_sqrt_len_tokens, weightedmean, lasttoken, or none for each token's vector"},
  {"--sparse", "", FLAG, EMBED | PLAN, AT(model.sparse), "SPLADE term weights from the masked-LM head"},
  {"--normalize", "[yes|no]", ANSWER, EMBED | PLAN, AT(model.normalize), "scale vectors to length 1 (as the model says)"},
  {"--prompt", "TEXT", TEXT, PROMPTS, AT(model.prompt), "put before every text"},
  {"--prompt-name", "NAME", TEXT, PROMPTS, AT(model.prompt_name), "one of the model's own prompts"},
  {"--dimensions", "N", COUNT, EMBED, AT(model.dimensions), "keep each vector's first N values"},
  {"--window", "N", COUNT, WINDOWS, AT(model.window), "read each text or context in overlapping pieces of N tokens"},
  {"--stride", "N", COUNT, WINDOWS, AT(model.stride), "tokens from one piece's start to the next"},
  {"--top-k", "N", COUNT, FILL_MASK | PLAN, AT(model.top_k), "tokens to give for each mask (5)"},
  {"--activation", "auto|softmax|sigmoid|none", CHOICE, SCORES, AT(model.activation), "what turns logits into scores (as the model says)"},
  {"--max-length", "N", COUNT, JOBS | PLAN | DOCTOR, AT(model.max_length), "cut rows to N tokens (the model's limit)"},

  {"--device", "auto|cpu|cuda|reference", CHOICE, DEVICES, AT(model.device), "auto takes GPUs where there are any"},
  {"--dtype", "auto|fp32|fp16|bf16|fp8|int8", CHOICE, DEVICES, AT(model.dtype), "the number type of matrix multiplications; auto is the fastest that is exact enough for the model"},
  {"--tp", "N", COUNT, DEVICES, AT(model.tp), "ranks that share each layer (the planner's choice)"},
  {"--pp", "N", COUNT, MESHES, AT(model.pp), "stages that share the model's layers (the planner's choice)"},
  {"--goal", "throughput|latency", CHOICE, MESHES, AT(model.goal), "what the planner chooses --tp and --pp for (throughput)"},
  {"--sequence-parallel", "[yes|no]", ANSWER, MESHES, AT(model.split_tokens), "under --tp, do each norm on a share of the tokens (the planner's choice)"},
  {"--overlap", "[yes|no]", ANSWER, MESHES, AT(model.overlap), "under --tp, let half a batch compute while the other communicates (the planner's choice)"},
  {"--rank-memory", "MB", COUNT, MESHES, AT(model.rank_megabytes), "the most that a rank's weights and activations may take (its share of the device)"},
  {"--threads", "N", COUNT, ALL, AT(model.threads), "for each rank (its share of the host's cores)"},
  {"--max-batch-tokens", "N", COUNT, JOBS | PLAN | DOCTOR, AT(model.max_batch_tokens), "tokens in a batch (to suit the device)"},

  {"--on-error", "stop|skip", CHOICE, JOBS, AT(on_error), "skip lists bad rows in a file beside the output (stop)"},
  {"--limit", "N", BIG_COUNT, JOBS | BENCH, AT(limit), "do the first N rows, and project the whole job's time and size; bench samples them (10000)"},
  {"--shard", "I/N", TEXT, JOBS, AT(shard), "fill folder/ from every Nth input file, starting with file I, from 0"},
  {"--part-rows", "N", BIG_COUNT, JOBS, AT(part_rows), "input rows in one file of folder/ (1000000)"},
  {"--timeout", "SECONDS", COUNT, ALL, AT(timeout), "end the job when a rank stalls for this long (300)"},
  {"--stats", "FILE", TEXT, JOBS, AT(stats), "write counts, times and memory as JSON"},
  {"--quiet", "", FLAG, ALL, AT(quiet), "no progress and no closing line"},

  {"--task", "embed|fill-mask|classify|rerank|tag|answer", CHOICE, PLAN, AT(task), "whose graph to show (embed)"},
  {"--ranks", "N", COUNT, PLAN, AT(ranks), "plan for N ranks without launching them"},
  {"--ranks-per-host", "N", COUNT, PLAN, AT(ranks_per_host), "of those ranks"},
  {"--hardware", "NAME[,KEY=N...]", TEXT, PLAN, AT(hardware), "plan for h200, h100, a100 or zen5 ranks in place of these, or with your own figures"},
  {"--dot", "FILE", TEXT, PLAN, AT(dot), "draw the graph for Graphviz"},

  {"--shapes", "BxL,...", TEXT, PLAN | BENCH, AT(shapes), "batches of B rows of L tokens, or of at most L from --input (for bench, 1x32,1x128,16x128)"},
  {"--seconds", "N", SECONDS, BENCH, AT(seconds), "time to spend on each shape (2, or 1 on each of several meshes)"},
  {"--meshes", "DxPxT,...", TEXT, BENCH, AT(meshes), "data x pipeline x tensor meshes, or all (each axis alone, on 1, 2, 4 ... N ranks)"},
  {"--scaling", "replica|strong|weak|both", CHOICE, BENCH, AT(scaling), "a shape's rows are for each replica, for all together, or for each rank (replica)"},
  {"--as-rank-of", "TP,...", TEXT, BENCH, AT(as_rank_of), "time the whole model, and one rank's share of it with the collectives left out"},
  {"--json", "FILE", TEXT, BENCH, AT(json), "write the results as JSON"},
  {"--html", "FILE", TEXT, BENCH, AT(html), "write the results as one page with plots"},
  {"--trace", "FILE", TEXT, BENCH, AT(trace), "write every rank's timeline for Perfetto"},

  {"--help", "", FLAG, ALL, AT(help), "this text"},
  {"--version", "", FLAG, ALL, AT(version), "the version"},
};
/* clang-format on */

const char *bd_command_name(bd_command command) {
  static const char *const tools[] = {"plan", "bench", "doctor"};
  return command < BD_TASKS ? bd_task_name(command) : tools[command - BD_TASKS];
}

static bool is_one_of(const char *word, const char *words) {
  for (size_t size = 0; *words; words += size + (words[size] == '|')) {
    size = strcspn(words, "|");
    if (strlen(word) == size && strncmp(word, words, size) == 0) return true;
  }
  return false;
}

static bd_status store(const option *o, const char *value, void *field) {
  if (o->kind == CHOICE && !is_one_of(value, o->argument))
    return bd_fail(BD_ERR_USAGE, "%s takes %s, not \"%s\"", o->name, o->argument, value);
  if (o->kind == TEXT || o->kind == CHOICE) *(const char **)field = value;
  if (o->kind == LIST) ((bd_list *)field)->items[((bd_list *)field)->count++] = value;
  if (o->kind == COUNT || o->kind == BIG_COUNT) {
    const int64_t largest = o->kind == COUNT ? 1 << 24 : 1000000000000000;
    char *end;
    const int64_t count = strtoll(value, &end, 10);
    if (*end || count < 1 || count > largest)
      return bd_fail(BD_ERR_USAGE, "%s takes a whole number from 1 to %" PRId64 ", not \"%s\"", o->name, largest,
                     value);
    *(int64_t *)field = count;
  }
  if (o->kind == SECONDS) {
    char *end;
    const double seconds = strtod(value, &end);
    if (*end || !(seconds > 0 && seconds <= 1 << 24))
      return bd_fail(BD_ERR_USAGE, "%s takes a number above 0, up to %d, not \"%s\"", o->name, 1 << 24, value);
    *(double *)field = seconds;
  }
  return BD_OK;
}

static bd_status find_option(const char *word, bd_command command, const option **out) {
  const size_t size = strcspn(word, "=");
  for (const option *o = options; o < options + BD_COUNT(options); o++) {
    if (strlen(o->name) != size || strncmp(word, o->name, size) != 0) continue;
    *out = o;
    if (o->commands == ALL || o->commands >> command & 1) return BD_OK;
    if (command == BD_NO_COMMAND) return bd_fail(BD_ERR_USAGE, "%s needs a command before it, such as embed", o->name);
    return bd_fail(BD_ERR_USAGE, "%s does not apply to %s", o->name, bd_command_name(command));
  }
  return bd_fail(BD_ERR_USAGE, "%s \"%s\": see bert_dist --help", *word == '-' ? "unknown option" : "unexpected", word);
}

/* The value that each option has been given, or NULL. */
typedef const char *given_values[BD_COUNT(options)];

static bd_status note_value(const option *o, const char *value, given_values given) {
  const char *earlier = given[o - options];
  given[o - options] = value;
  if (!earlier || o->kind == LIST || strcmp(earlier, value) == 0) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s is given twice, as \"%s\" and as \"%s\"%s", o->name, earlier, value,
                 strchr(o->argument, ',') ? "; give one list with commas" : "");
}

/* Takes one option and its value from `*words`, which ends with NULL. */
static bd_status parse_option(char ***words, given_values given, bd_options *out) {
  const char *word = *(*words)++, *equals = strchr(word, '='), *value = equals ? equals + 1 : NULL;
  const option *o;
  BD_CHECK(find_option(strcmp(word, "-h") ? word : "--help", out->command, &o));
  void *field = (char *)out + o->field;
  if (o->kind == FLAG) {
    *(bool *)field = true;
    return value ? bd_fail(BD_ERR_USAGE, "%s takes no value", o->name) : BD_OK;
  }
  if (o->kind == ANSWER) {
    if (!value) value = **words && ***words != '-' ? *(*words)++ : "yes";
    if (!is_one_of(value, "yes|true|no|false"))
      return bd_fail(BD_ERR_USAGE, "%s takes yes or no, not \"%s\"", o->name, value);
    const bool yes = is_one_of(value, "yes|true");
    *(bd_answer *)field = yes ? BD_YES : BD_NO;
    return note_value(o, yes ? "yes" : "no", given);
  }
  /* Only free text may look like an option. */
  const bool is_text = field == &out->texts || field == &out->pairs || field == &out->model.prompt;
  if (!value && **words && (is_text || strncmp(**words, "--", 2) != 0)) value = *(*words)++;
  if (!value || (!*value && !is_text)) return bd_fail(BD_ERR_USAGE, "%s needs a value: %s", o->name, o->argument);
  BD_CHECK(store(o, value, field));
  /* A shell pattern gives several paths. */
  while (field == &out->inputs && **words && ***words != '-') BD_CHECK(store(o, *(*words)++, field));
  return note_value(o, value, given);
}

static bd_status settle_input_options(bd_options *out) {
  bd_input_options *input = &out->input;
  input->needs_pair = out->command == BD_RERANK || out->command == BD_ANSWER;
  input->takes_pair = out->command == BD_CLASSIFY;
  input->text_field = out->text_fields.items[0];
  input->joined_fields = out->text_fields.items + 1;
  input->joined_count = bd_max(out->text_fields.count - 1, 0);
  if (!out->texts.count) return BD_OK;
  if (input->pair_field) return bd_fail(BD_ERR_USAGE, "--text takes --pair, not --pair-field");
  if (input->text_field || input->id_field || input->keep_fields || input->format || input->encoding || input->header)
    return bd_fail(BD_ERR_USAGE, "--text is taken as it is; fields, formats, headers and encodings need --input");
  return BD_OK;
}

/* Launchers relay standard input, and several drop or repeat parts of it with no error: Open MPI 3.0's and 5.0's among
 * them. Only Open MPI 4's mpirun is known to deliver it whole. */
static bd_status check_standard_input(const bd_list *inputs) {
  if (!bd_launched() || (getenv("OMPI_MCA_orte_launch") && strstr(bd_mpi_version(), "Open MPI v4."))) return BD_OK;
  for (int i = 0; i < inputs->count; i++)
    if (is_one_of(inputs->items[i], "-|/dev/stdin|/dev/fd/0|/proc/self/fd/0"))
      return bd_fail(BD_ERR_USAGE,
                     "this launcher may cut standard input short with no error; give --input a file, or a named pipe "
                     "(mkfifo) on the host of rank 0");
  return BD_OK;
}

bd_status bd_parse_options(bd_arena *arena, int argc, char **argv, bd_options *out) {
  *out = (bd_options){.command = BD_NO_COMMAND};
  BD_CHECK(BD_NEW(arena, out->inputs.items, argc));
  BD_CHECK(BD_NEW(arena, out->texts.items, argc));
  BD_CHECK(BD_NEW(arena, out->pairs.items, argc));
  BD_CHECK(BD_NEW(arena, out->text_fields.items, argc));
  char **words = argv + 1;
  if (*words && **words != '-') {
    for (out->command = 0; out->command < BD_NO_COMMAND && strcmp(*words, bd_command_name(out->command)) != 0;)
      out->command++;
    if (out->command == BD_NO_COMMAND)
      return bd_fail(BD_ERR_USAGE, "unknown command \"%s\": see bert_dist --help", *words);
    words++;
  }
  given_values given = {0};
  while (*words) BD_CHECK(parse_option(&words, given, out));
  BD_CHECK(settle_input_options(out));
  BD_CHECK(check_standard_input(&out->inputs));
  while (out->texts.count && out->texts.count < out->pairs.count &&
         out->texts.items[0] == out->texts.items[out->texts.count - 1])
    out->texts.items[out->texts.count++] = out->texts.items[0];
  if ((out->pairs.count || out->input.needs_pair) && out->pairs.count != out->texts.count)
    return bd_fail(BD_ERR_USAGE, "give a --pair for each --text, or one --text for all");
  out->model.reads_pairs = out->input.needs_pair || out->input.pair_field || out->pairs.count;
  if (!out->model.name && MODELS >> out->command & 1 && !out->help && !out->version)
    return bd_fail(BD_ERR_USAGE, "%s needs --model: a folder, a hub name or random:base",
                   bd_command_name(out->command));
  return BD_OK;
}

bool bd_take_product(const char **list, int64_t *factors, int count, int64_t largest) {
  for (int i = 0; i < count; i++) {
    char *end;
    factors[i] = strtoll(*list, &end, 10);
    if (factors[i] < 1 || factors[i] > largest || (i < count - 1 ? *end != 'x' : *end && *end != ',')) return false;
    *list = *end ? end + 1 : NULL;
  }
  return true;
}

bd_status bd_parse_shapes(const char *list, bd_batch_shape shapes[BD_MOST_SHAPES], int *count) {
  enum { MOST_TOKENS = 1 << 22 };
  *count = 0;
  for (const char *rest = list; rest;) {
    int64_t n[2];
    if (*count == BD_MOST_SHAPES || !bd_take_product(&rest, n, 2, MOST_TOKENS) || n[0] * n[1] > MOST_TOKENS)
      return bd_fail(BD_ERR_USAGE,
                     "--shapes takes a list such as 1x128,16x128, of up to %d with at most %d tokens each, not \"%s\"",
                     BD_MOST_SHAPES, MOST_TOKENS, list);
    shapes[(*count)++] = (bd_batch_shape){n[0], n[1]};
  }
  return BD_OK;
}

void bd_print_help(FILE *file, bd_command command) {
  if (command == BD_NO_COMMAND) {
    fprintf(file,
            "Usage: [mpirun -np N] bert_dist COMMAND [OPTION...]\n\nRuns BERT encoders across CPUs and GPUs.\n\n");
    for (size_t i = 0; i < BD_COUNT(summaries); i++) fprintf(file, "  %-11s%s\n", bd_command_name(i), summaries[i]);
    fprintf(file, "\nOptions, with defaults in brackets. `bert_dist COMMAND --help` lists one command's.\n");
  } else {
    fprintf(file, "Usage: [mpirun -np N] bert_dist %s [OPTION...]\n\n%s: %s.\n\n", bd_command_name(command),
            bd_command_name(command), summaries[command]);
  }
  for (const option *o = options; o < options + BD_COUNT(options); o++)
    if (command == BD_NO_COMMAND || o->commands >> command & 1)
      fprintf(file, "  %s %-*s %s\n", o->name, 34 - (int)strlen(o->name), o->argument, o->help);
}
