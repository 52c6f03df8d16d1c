#include "text/classes.h"

static const char *const no_roles[BD_ROLE_COUNT];
static const char *const bert_roles[] = {NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
static const char *const mpnet_roles[] = {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"};
static const char *const roberta_roles[] = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"};
static const char *const qwen2_roles[] = {NULL, "<|endoftext|>", "<|endoftext|>", NULL, "<|endoftext|>", NULL, NULL};
static const char *const t5_roles[] = {NULL, "</s>", "<unk>", NULL, "<pad>", NULL, NULL};

/* In the order of their ids. */
static const bd_tokenizer_class classes[] = {
    {BD_CLASS_GENERIC, .roles = no_roles},
    {BD_CLASS_BERT, BD_SPLIT_BERT, bert_roles, &bd_bert_layout, BD_CLS, BD_SEP, false},
    {BD_CLASS_DISTILBERT, BD_SPLIT_BERT, bert_roles, &bd_bert_layout, BD_CLS, BD_SEP, false},
    {BD_CLASS_MPNET, BD_SPLIT_BERT, mpnet_roles, &bd_roberta_layout, BD_CLS, BD_SEP, true},
    {BD_CLASS_ROBERTA, BD_SPLIT_GPT2, roberta_roles, &bd_roberta_layout, BD_CLS, BD_SEP, false},
    {BD_CLASS_QWEN2, BD_SPLIT_QWEN2, .roles = qwen2_roles},
    {BD_CLASS_XLM_ROBERTA, BD_SPLIT_METASPACE, roberta_roles, &bd_roberta_layout, BD_BOS, BD_EOS, false},
    {BD_CLASS_CAMEMBERT, BD_SPLIT_METASPACE, roberta_roles, &bd_roberta_layout, BD_BOS, BD_EOS, true},
    {BD_CLASS_T5, BD_SPLIT_METASPACE, t5_roles, &bd_t5_layout, BD_EOS, BD_EOS, false},
};

/* Each may also end in "Fast". */
static const bd_choice class_names[] = {
    {"PreTrainedTokenizer", BD_CLASS_GENERIC},
    {"TokenizersBackend", BD_CLASS_GENERIC},
    {"BertTokenizer", BD_CLASS_BERT},
    {"ElectraTokenizer", BD_CLASS_BERT},
    {"MobileBertTokenizer", BD_CLASS_BERT},
    {"SqueezeBertTokenizer", BD_CLASS_BERT},
    {"DistilBertTokenizer", BD_CLASS_DISTILBERT},
    {"MPNetTokenizer", BD_CLASS_MPNET},
    {"RobertaTokenizer", BD_CLASS_ROBERTA},
    {"Qwen2Tokenizer", BD_CLASS_QWEN2},
    {"XLMRobertaTokenizer", BD_CLASS_XLM_ROBERTA},
    {"CamembertTokenizer", BD_CLASS_CAMEMBERT},
    {"T5Tokenizer", BD_CLASS_T5},
    {0},
};

/* The class to use if none is stated. The generic class overrules a stated one. */
static const bd_choice model_types[] = {
    {"bert", BD_CLASS_BERT},
    {"convbert", BD_CLASS_BERT},
    {"distilbert", BD_CLASS_BERT},
    {"electra", BD_CLASS_BERT},
    {"ernie", BD_CLASS_BERT},
    {"megatron-bert", BD_CLASS_BERT},
    {"nomic_bert", BD_CLASS_BERT},
    {"squeezebert", BD_CLASS_BERT},
    {"mpnet", BD_CLASS_MPNET},
    {"roberta", BD_CLASS_ROBERTA},
    {"qwen3", BD_CLASS_QWEN2},
    {"xlm-roberta", BD_CLASS_XLM_ROBERTA},
    {"camembert", BD_CLASS_CAMEMBERT},
    {"t5", BD_CLASS_T5},
    {"modernbert", BD_CLASS_GENERIC},
    {"xlm-roberta-xl", BD_CLASS_GENERIC},
    {0},
};

/* -1 if the name is not there. */
static int look_up(const char *name, const bd_choice *choices) {
  for (; choices->name; choices++) {
    const size_t size = strlen(choices->name);
    if (strncmp(name, choices->name, size) == 0 && (!name[size] || strcmp(name + size, "Fast") == 0))
      return choices->value;
  }
  return -1;
}

bd_status bd_class_choose(bd_tokenizer_files *files, const bd_tokenizer_class **out) {
  bd_settings *source = &files->config, *model = &files->model_config;
  const char *name = bd_settings_string(source, "tokenizer_class", NULL);
  BD_CHECK(source->status);
  if (!name) {
    source = model;
    name = bd_settings_string(source, "tokenizer_class", NULL);
  }
  const char *type = bd_settings_string(model, "model_type", NULL);
  int id = type ? look_up(type, model_types) : files->tokenizer.root ? BD_CLASS_GENERIC : BD_CLASS_BERT;
  if (id < 0) bd_settings_fail(model, "the tokenizer of model_type %s is not supported", type);
  BD_CHECK(model->status);

  if (name && !(type && id == BD_CLASS_GENERIC)) id = look_up(name, class_names);
  if (id < 0) return bd_fail(BD_ERR_MODEL, "%s: tokenizer_class %s is not supported", source->path, name);
  *out = &classes[id];
  if (files->tokenizer.root || (id != BD_CLASS_GENERIC && classes[id].split == BD_SPLIT_BERT)) return BD_OK;
  if (id == BD_CLASS_ROBERTA && files->has_merges) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s: %s %s needs a tokenizer.json", source->path,
                 name ? "tokenizer_class" : "model_type", name ? name : type);
}
