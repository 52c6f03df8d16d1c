#include "checkpoint/random_model.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "checkpoint/classifier.h"

static const char scheme[] = "random:";

bool bd_is_random_model(const char *source) { return strncmp(source, scheme, strlen(scheme)) == 0; }

/* Both as a word's start and as its continuation. */
static void add_piece(bd_buffer *lines, const char *piece, int size) {
  bd_buffer_append(lines, piece, size);
  bd_buffer_append(lines, "\n##", 3);
  bd_buffer_append(lines, piece, size);
  bd_buffer_append(lines, "\n", 1);
}

/* Short runs of the commoner letters and a few longer pieces, which give English about three bytes a token. */
static bd_status open_tokenizer(bd_tokenizer **out) {
  static const char by_frequency[] = "etaoinshrdlcumwfgypbvkjxqz";
  static const struct { int length, letters; } runs[] = {{2, 26}, {3, 24}};
  static const char longer[] =
      "that with from were this which they their also have been first other after when more there time into would "
      "during most some over than later only while about between through where many then these such under however "
      "before being both made could people year state world work part play used known including three against "
      "because number several early well will what each since until second around city school water house game king "
      "line long high form land north south east west tion sion ment ness able ally ical ence ance ight ough ture "
      "ting ring ding ning ling sing ated ator inter comp cont cons pres prod port sign view woman small large "
      "white black said ";
  bd_buffer lines = {0};
  bd_buffer_printf(&lines, "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n");
  for (int c = '!'; c <= '~'; c++)
    if (c < 'A' || c > 'Z') add_piece(&lines, &(char){(char)c}, 1);
  for (size_t r = 0; r < BD_COUNT(runs); r++) {
    const int length = runs[r].length, letters = runs[r].letters, count = (int)lround(pow(letters, length));
    for (int number = 0; number < count; number++) {
      char piece[3];
      for (int i = 0, rest = number; i < length; i++, rest /= letters) piece[i] = by_frequency[rest % letters];
      add_piece(&lines, piece, length);
    }
  }
  for (const char *piece = longer; *piece; piece = strchr(piece, ' ') + 1)
    add_piece(&lines, piece, (int)strcspn(piece, " "));
  bd_status status = bd_buffer_status(&lines);
  if (status == BD_OK) status = bd_tokenizer_from_vocabulary((bd_text){lines.data, lines.size}, out);
  bd_buffer_free(&lines);
  return status;
}

bd_status bd_random_model_open(bd_arena *arena, const char *source, bd_family_list families,
                               bd_checkpoint *checkpoint) {
  static const struct {
    const char *name;
    int layers, hidden, heads, max_length;
  } sizes[] = {
      {"tiny", 2, 96, 6, 128},      {"mini", 6, 384, 12, 256}, {"base", 12, 768, 12, 512},
      {"large", 24, 1024, 16, 512}, {"xl", 30, 4096, 32, 512},
  };
  static const bd_module normalize = {.kind = BD_MODULE_NORMALIZE};
  for (size_t i = 0; i < BD_COUNT(sizes); i++) {
    if (strcmp(source + strlen(scheme), sizes[i].name) != 0) continue;
    const char *json; /* It leaves the rest to BERT's defaults. */
    BD_CHECK(bd_arena_printf(arena, &json,
                             "{\"model_type\":\"bert\",\"num_hidden_layers\":%d,\"hidden_size\":%d,"
                             "\"num_attention_heads\":%d,\"intermediate_size\":%d}",
                             sizes[i].layers, sizes[i].hidden, sizes[i].heads, 4 * sizes[i].hidden));
    bd_settings s = {.path = source};
    const bd_family *family;
    BD_CHECK(bd_json_parse(arena, (bd_text){json, strlen(json)}, &s.root));
    BD_CHECK(bd_family_read(arena, families, &s, &checkpoint->config, &family));
    BD_CHECK(bd_classifier_read(arena, &s, &checkpoint->config));
    checkpoint->embedding = (bd_embedding_config){
        .pooling = {BD_POOL_MEAN}, .pooling_count = 1, .pool_prompt = true, .modules = &normalize, .module_count = 1};
    checkpoint->max_length = sizes[i].max_length;
    return open_tokenizer(&checkpoint->tokenizer);
  }
  return bd_fail(BD_ERR_USAGE, "there is no model %s: the sizes are tiny, mini, base, large and xl", source);
}

/* Uniform within `reach` of `centre`. */
typedef struct {
  uint64_t seed;
  float centre, reach;
} distribution;

/* A freshly initialised model has zero biases, unit norms and uniform attention, all of which hide mistakes.
 * Matrices shrink with their width, so that activations have the same size in every model. */
static distribution distribution_of(const char *name, const bd_slice *slice) {
  const uint64_t seed = bd_random_seed(name);
  const bool is_norm_gain = slice->dims == 1 && strstr(name, ".weight");
  if (is_norm_gain) return (distribution){seed, 1, 0.5f};
  if (slice->dims == 1) return (distribution){seed, 0, 0.1f};
  const float gain = strstr(name, "query") || strstr(name, "key") ? 1.5f : 0.55f;
  return (distribution){seed, 0, gain * sqrtf(3.0f / (float)slice->shape[1])};
}

enum { BLOCK = 1024, VALUES_PER_DRAW = 4 };

/* At most BLOCK values. Drawing takes most of the time, so each draw is cut into four. */
static void generate(distribution from, int64_t first, int64_t count, float *out) {
  union {
    uint64_t draws[BLOCK / VALUES_PER_DRAW + 1];
    int16_t values[BLOCK + VALUES_PER_DRAW];
  } bits;
  const int64_t skipped = first % VALUES_PER_DRAW;
  for (int64_t i = 0; i < bd_ceil_div(skipped + count, VALUES_PER_DRAW); i++)
    bits.draws[i] = bd_random_bits(from.seed, first / VALUES_PER_DRAW + i);
  const float step = from.reach * 0x1p-15f;
  for (int64_t i = 0; i < count; i++) out[i] = from.centre + step * (float)bits.values[skipped + i];
}

void bd_random_model_read(const char *name, const bd_slice *slice, bd_dtype dtype, void *out) {
  const distribution from = distribution_of(name, slice);
  const bd_range rows = slice->part[0], columns = slice->part[1];
  char *to = out;
  for (int64_t row = rows.begin; row < rows.begin + rows.count; row++) {
    for (int64_t column = 0; column < columns.count; column += BLOCK) {
      float block[BLOCK];
      const int64_t count = bd_min(BLOCK, columns.count - column);
      generate(from, row * slice->shape[1] + columns.begin + column, count, block);
      bd_convert(to, dtype, block, BD_F32, count);
      to += count * bd_dtype_size(dtype);
    }
  }
}
