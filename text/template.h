/* The special tokens around a text. */
#pragma once

#include "base/settings.h"

enum { BD_TEMPLATE_MOST_IDS = 16 };

typedef struct {
  int32_t ids[BD_TEMPLATE_MOST_IDS];
  int count, leading; /* the text goes after the first `leading` */
} bd_template;

static inline bd_template bd_template_between(int32_t first, int32_t last) {
  return (bd_template){{first, last}, .count = 2, .leading = 1};
}

/* From tokenizer.json's post_processor, which may be absent. */
bd_template bd_template_read(bd_settings *processor);

/* The text's `count` ids are already at ids + leading. */
void bd_template_apply(const bd_template *template, int32_t *ids, int count);
