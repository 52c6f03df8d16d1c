/* What a config.json says about a classifier or tagger: its labels, and what becomes of its logits. */
#pragma once

#include "base/settings.h"
#include "checkpoint/config.h"

bd_status bd_classifier_read(bd_arena *arena, bd_settings *settings, bd_config *config);

/* If `key` names a CrossEncoder's activation, sets `scoring` and gives true. */
bool bd_read_rerank_scoring(bd_settings *settings, const char *key, bd_scoring *scoring);
