#include "checkpoint/hub_settings.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"

enum { DEFAULT_STALL_SECONDS = 30, MAX_STALL_SECONDS = 24 * 60 * 60 };

/* The first of these variables that is set and not empty, or NULL. */
#define FIRST_SET(...) first_set((const char *const[]){__VA_ARGS__, NULL})

static const char *first_set(const char *const *variables) {
  for (; *variables; variables++) {
    const char *value = getenv(*variables);
    if (value && *value) return value;
  }
  return NULL;
}

static bool is_on(const char *value) {
  static const char *const words[] = {"1", "on", "yes", "true"};
  for (size_t i = 0; value && i < BD_COUNT(words); i++)
    if (strcasecmp(value, words[i]) == 0) return true;
  return false;
}

/* `chosen` if it is set, else `name` within the Hugging Face home. A leading "~" is the user's home. */
static bd_status locate(bd_arena *arena, const char *chosen, const char *name, const char **out) {
  const char *hf_home = FIRST_SET("HF_HOME"), *caches = FIRST_SET("XDG_CACHE_HOME");
  *out = chosen;
  if (!*out && hf_home) BD_CHECK(bd_arena_printf(arena, out, "%s/%s", hf_home, name));
  if (!*out) BD_CHECK(bd_arena_printf(arena, out, "%s/huggingface/%s", caches ? caches : "~/.cache", name));
  if (strncmp(*out, "~/", 2) != 0) return BD_OK;

  const char *home = FIRST_SET("HOME");
  const struct passwd *user = home ? NULL : getpwuid(getuid());
  if (!home && !user) return bd_fail(BD_ERR_IO, "there is no home folder for the model cache: set HF_HOME");
  return bd_arena_printf(arena, out, "%s%s", home ? home : user->pw_dir, *out + 1);
}

bd_status bd_hub_settings_read(bd_arena *arena, bd_hub_settings *out) {
  const char *endpoint = FIRST_SET("HF_ENDPOINT"), *timeout = FIRST_SET("HF_HUB_DOWNLOAD_TIMEOUT");
  const long seconds = timeout ? strtol(timeout, NULL, 10) : 0;
  *out = (bd_hub_settings){
      .offline = is_on(FIRST_SET("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
      .stall_seconds = seconds > 0 ? bd_min(seconds, MAX_STALL_SECONDS) : DEFAULT_STALL_SECONDS,
      .certificates = FIRST_SET("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
  };
  if (!endpoint) endpoint = "https://huggingface.co";
  int size = (int)strlen(endpoint);
  while (size && endpoint[size - 1] == '/') size--;
  BD_CHECK(bd_arena_printf(arena, &out->endpoint, "%.*s", size, endpoint));
  return locate(arena, FIRST_SET("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", &out->cache);
}

bd_status bd_hub_token(bd_arena *arena, const char **out) {
  *out = NULL;
  if (is_on(FIRST_SET("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return BD_OK;
  const char *token = FIRST_SET("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), *origin = "HF_TOKEN";
  if (!token) {
    bd_text stored;
    BD_CHECK(locate(arena, FIRST_SET("HF_TOKEN_PATH"), "token", &origin));
    if (access(origin, R_OK)) return BD_OK; /* In a shared home it may be someone else's. */
    BD_CHECK(bd_file_read(arena, origin, &stored));
    token = stored.data;
  }
  static const char space[] = " \t\r\n";
  token += strspn(token, space);
  int size = 0;
  while (token[size] > ' ' && token[size] <= '~') size++;
  if (token[size + strspn(token + size, space)])
    return bd_fail(BD_ERR_USAGE, "the token in %s holds a space, a line break or a character outside ASCII", origin);
  return size ? bd_arena_printf(arena, out, "%.*s", size, token) : BD_OK;
}
