/* Prints the library's vector for each text, in batches that the emulator can afford. test_paths.py starts it. */
#include <bert_dist/bert_dist.h>
#include <stdio.h>

enum { WIDTH = 96, MOST_TEXTS = 16 };

int main(int argc, char **argv) {
  MPI_Init(NULL, NULL);
  int ranks;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  bd_context *context = NULL;
  bd_embedder *model = NULL;
  static float vectors[MOST_TEXTS * WIDTH];
  const bd_embedder_options options = {.max_length = 16, .max_batch_tokens = 32};
  const int count = argc - 1;
  const bool failed = count > MOST_TEXTS ||
                      bd_context_create(MPI_COMM_WORLD, &(bd_context_options){.tp = ranks}, &context) ||
                      bd_embedder_open(context, "random:tiny", &options, &model) ||
                      bd_embed(model, (const char *const *)argv + 1, count, vectors);
  if (failed) fprintf(stderr, "%s\n", bd_error());
  for (int i = 0; !failed && bd_context_place(context).tensor == 0 && i < count * WIDTH; i++)
    printf("%.9g%c", vectors[i], (i + 1) % WIDTH ? ' ' : '\n');
  bd_embedder_destroy(model);
  bd_context_destroy(context);
  return MPI_Finalize() || failed;
}
