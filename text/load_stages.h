/* The normaliser, the pre-tokenizer and the decoder: from tokenizer.json, or as a class builds them. */
#pragma once

#include "text/classes.h"
#include "text/pipeline.h"

bd_status bd_stages_read(bd_tokenizer *tokenizer, bd_tokenizer_files *files, const bd_tokenizer_class *class);
