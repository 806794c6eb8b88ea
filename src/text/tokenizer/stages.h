/* The stages that each of transformers' classes builds from a tokenizer.model. Each call gives
 * `document`, which holds the parsed file, its `root` and the tables that its model needs. */
#pragma once

#include "text/tokenizer/document.h"

/* Baichuan's class, which hands the text to the sentencepiece library. */
void stages_of_library(struct document *document, const json_t *settings, struct error *error);

/* LlamaTokenizer and GemmaTokenizer, which take only the spellings from the file. */
void stages_of_llama(struct document *document, const json_t *settings, struct error *error);
void stages_of_gemma(struct document *document, const json_t *settings, struct error *error);

/* TokenizersBackend, which follows the file's scores and options. */
void stages_of_backend(struct document *document, const json_t *settings, struct error *error);
