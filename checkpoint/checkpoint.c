#include "checkpoint/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/description.h"
#include "checkpoint/names.h"
#include "checkpoint/random_model.h"

typedef struct {
  const char *name; /* the present spelling */
  const bd_stored_tensor *stored;
} named_tensor;

typedef struct bd_checkpoint_private {
  bd_arena arena;
  const char *source;
  const bd_family *family; /* NULL for a random model */
  bd_tensor_file *files;
  size_t file_count;
  named_tensor *tensors; /* sorted by name */
  size_t tensor_count;
} store;

static int by_name(const void *left, const void *right) {
  return strcmp(((const named_tensor *)left)->name, ((const named_tensor *)right)->name);
}

static bd_status open_weights(store *s, const bd_weight_file *list) {
  size_t files = 0, tensors = 0;
  for (const bd_weight_file *listed = list; listed; listed = listed->next) files++;
  BD_CHECK(BD_NEW(&s->arena, s->files, files));
  for (const bd_weight_file *listed = list; listed; listed = listed->next) {
    BD_CHECK(bd_tensor_file_open(&s->arena, listed->path, listed->list, &s->files[s->file_count]));
    tensors += s->files[s->file_count++].count;
  }

  BD_CHECK(BD_NEW(&s->arena, s->tensors, tensors));
  const bd_tensor_file *file = s->files;
  for (const bd_weight_file *listed = list; listed; listed = listed->next, file++) {
    for (size_t t = 0; t < file->count; t++) {
      named_tensor *tensor = &s->tensors[s->tensor_count++];
      tensor->stored = &file->tensors[t];
      BD_CHECK(
          bd_present_name(&s->arena, s->family->weights.prefix, listed->prefix, tensor->stored->name, &tensor->name));
    }
  }
  qsort(s->tensors, s->tensor_count, sizeof *s->tensors, by_name);
  return BD_OK;
}

static bd_status open_folder(bd_checkpoint *checkpoint, bd_family_list families, bool with_weights) {
  store *s = checkpoint->private;
  bd_folder folder;
  bd_description description;
  BD_CHECK(bd_folder_open(&s->arena, s->source, &folder));
  BD_CHECK(bd_describe(&folder, families, with_weights, &description));
  s->family = description.family;
  checkpoint->config = description.config;
  checkpoint->embedding = description.embedding;
  checkpoint->max_length = description.max_length;

  BD_CHECK(bd_tokenizer_open(description.tokenizer_folder, &checkpoint->tokenizer));
  if (description.lower_case) bd_tokenizer_force_lower_case(checkpoint->tokenizer);
  const int tokens = bd_tokenizer_size(checkpoint->tokenizer),
            special = bd_special_count(bd_tokenizer_frame(checkpoint->tokenizer, false));
  if (tokens > checkpoint->config.vocabulary)
    return bd_fail(BD_ERR_MODEL, "%s: the tokenizer has ids up to %d, but vocab_size in config.json is %d",
                   description.tokenizer_folder, tokens - 1, checkpoint->config.vocabulary);
  if (checkpoint->max_length < special)
    return bd_fail(BD_ERR_MODEL, "%s: the length limit of %d has no room for the %d special tokens", s->source,
                   checkpoint->max_length, special);
  return open_weights(s, description.weight_files);
}

bd_status bd_checkpoint_open(const char *source, bd_family_list families, bool with_weights, bd_checkpoint **out) {
  bd_status status = BD_OK;
  *out = NULL;
  struct {
    bd_checkpoint checkpoint;
    store store;
  } *both = calloc(1, sizeof *both);
  if (!both) return bd_fail(BD_ERR_MEMORY, "out of memory while opening %s", source);
  bd_checkpoint *checkpoint = &both->checkpoint;
  store *s = checkpoint->private = &both->store;
  BD_TRY(bd_arena_printf(&s->arena, &s->source, "%s", source));
  BD_TRY(bd_is_random_model(source) ? bd_random_model_open(&s->arena, source, families, checkpoint)
                                    : open_folder(checkpoint, families, with_weights));
  *out = checkpoint;
done:
  if (status != BD_OK) bd_checkpoint_close(checkpoint);
  return status;
}

void bd_checkpoint_close(bd_checkpoint *checkpoint) {
  if (!checkpoint) return;
  store *s = checkpoint->private;
  for (size_t f = 0; f < s->file_count; f++) bd_tensor_file_close(&s->files[f]);
  bd_arena_free(&s->arena);
  bd_tokenizer_close(checkpoint->tokenizer);
  free(checkpoint);
}

static const named_tensor *find(const bd_checkpoint *checkpoint, const char *name) {
  const store *s = checkpoint->private;
  const char *aliases[BD_MAX_ALIASES];
  const int count = bd_aliases(s->family, checkpoint->config.tied_embeddings, name, aliases);
  const named_tensor *found = NULL;
  for (int i = 0; i < count && !found; i++)
    found = bsearch(&(named_tensor){.name = aliases[i]}, s->tensors, s->tensor_count, sizeof *s->tensors, by_name);
  return found;
}

bool bd_checkpoint_has(const bd_checkpoint *checkpoint, const char *name) {
  return !checkpoint->private->family || find(checkpoint, name);
}

bool bd_checkpoint_stores_as(const bd_checkpoint *checkpoint, const char *name, bd_dtype dtype) {
  const named_tensor *tensor = checkpoint->private->tensor_count ? find(checkpoint, name) : NULL;
  bd_dtype stored;
  return tensor && bd_stored_dtype(tensor->stored, &stored) && stored == dtype;
}

static bd_status check_unique(const store *s, const named_tensor *tensor) {
  const named_tensor *twin = tensor > s->tensors && by_name(tensor, tensor - 1) == 0 ? tensor - 1 : tensor + 1;
  if (twin == s->tensors + s->tensor_count || by_name(tensor, twin) != 0) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s is stored twice: as %s in %s and as %s in %s", tensor->name, tensor->stored->name,
                 tensor->stored->file->path, twin->stored->name, twin->stored->file->path);
}

bd_status bd_checkpoint_read(const bd_checkpoint *checkpoint, const char *name, const bd_slice *slice, bd_dtype dtype,
                             void *out) {
  bd_slice block = *slice;
  if (block.dims == 1) {
    block.shape[1] = 1;
    block.part[1] = (bd_range){0, 1};
  }
  for (int d = 0; d < 2; d++) {
    const bd_range part = block.part[d];
    if (part.begin < 0 || part.count < 0 || part.count > block.shape[d] - part.begin)
      return bd_fail(BD_ERR_USAGE, "%s: the slice %" PRId64 "+%" PRId64 " is outside a dimension of %" PRId64, name,
                     part.begin, part.count, block.shape[d]);
  }

  const store *s = checkpoint->private;
  if (!s->family) {
    if (out) bd_random_model_read(name, &block, dtype, out);
    return BD_OK;
  }
  const named_tensor *tensor = find(checkpoint, name);
  if (!tensor) return bd_fail(BD_ERR_MODEL, "%s has no tensor %s", s->source, name);
  BD_CHECK(check_unique(s, tensor));
  return bd_stored_read(tensor->stored, &block, dtype, out);
}

static bool share_storage(const bd_stored_tensor *a, const bd_stored_tensor *b) {
  return a->file == b->file && a->bytes.begin == b->bytes.begin && !a->strides && !b->strides;
}

bd_status bd_checkpoint_settle_tying(bd_checkpoint *checkpoint) {
  enum { BLOCK_VALUES = 1 << 16 };
  bd_config *c = &checkpoint->config;
  store *s = checkpoint->private;
  if (!c->tied_embeddings || !s->tensor_count) return BD_OK;
  const char *table_name = s->family->weights.table, *decoder_name = s->family->weights.decoder;
  const named_tensor *table = find(checkpoint, table_name), *decoder = find(checkpoint, decoder_name);
  if (!table || !decoder || share_storage(table->stored, decoder->stored)) return BD_OK;

  const int64_t width = bd_table_width(c), block_rows = bd_ceil_div(BLOCK_VALUES, width);
  float *table_rows, *decoder_rows;
  BD_CHECK(BD_NEW(&s->arena, table_rows, block_rows * width));
  BD_CHECK(BD_NEW(&s->arena, decoder_rows, block_rows * width));
  bool are_equal = true;
  for (int64_t first = 0; first < c->vocabulary && are_equal; first += block_rows) {
    const int64_t rows = bd_min(block_rows, c->vocabulary - first);
    const bd_slice block = {.dims = 2, .shape = {c->vocabulary, width}, .part = {{first, rows}, {0, width}}};
    BD_CHECK(bd_checkpoint_read(checkpoint, table_name, &block, BD_F32, table_rows));
    BD_CHECK(bd_checkpoint_read(checkpoint, decoder_name, &block, BD_F32, decoder_rows));
    for (int64_t i = 0; i < rows * width; i++) are_equal &= table_rows[i] == decoder_rows[i];
  }
  c->tied_embeddings = are_equal;
  return BD_OK;
}
