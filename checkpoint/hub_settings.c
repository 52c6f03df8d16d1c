#include "checkpoint/hub_settings.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"

enum { DEFAULT_STALL_SECONDS = 30, MAX_SECONDS = 24 * 60 * 60 };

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

static long seconds_in(const char *variable, long fallback) {
  const char *value = FIRST_SET(variable);
  const long seconds = value ? strtol(value, NULL, 10) : 0;
  return seconds > 0 ? bd_min(seconds, MAX_SECONDS) : fallback;
}

static bd_status read_endpoint(bd_arena *arena, bd_hub_settings *out) {
  const char *given = FIRST_SET("HF_ENDPOINT");
  if (!given) given = "https://huggingface.co";
  int size = (int)strlen(given);
  while (size && given[size - 1] == '/') size--;
  BD_CHECK(bd_arena_printf(arena, &out->address, "%.*s", size, given));
  out->endpoint = out->address;
  /* Up to the last @, and not as a URL parser would: a password that it rejects is as secret as any. */
  const char *at = strrchr(out->address, '@');
  if (!at) return BD_OK;
  const size_t scheme = strcspn(out->address, ":@");
  const bool has_scheme = strncmp(out->address + scheme, "://", strlen("://")) == 0;
  return bd_arena_printf(arena, &out->endpoint, "%.*s%s", has_scheme ? (int)(scheme + strlen("://")) : 0, out->address,
                         at + 1);
}

bd_status bd_hub_settings_read(bd_arena *arena, bd_hub_settings *out) {
  *out = (bd_hub_settings){
      .offline = is_on(FIRST_SET("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
      .avoids_links = is_on(FIRST_SET("HF_HUB_DISABLE_SYMLINKS")),
      .stall_seconds = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_STALL_SECONDS),
      .answer_seconds = seconds_in("HF_HUB_ETAG_TIMEOUT", 0),
      .certificate_file = FIRST_SET("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
      .certificate_folder = FIRST_SET("SSL_CERT_DIR"),
  };
  BD_CHECK(read_endpoint(arena, out));
  const char *sentence_cache = FIRST_SET("SENTENCE_TRANSFORMERS_HOME");
  if (sentence_cache) BD_CHECK(locate(arena, sentence_cache, "hub", &out->caches[out->cache_count++]));
  const char *chosen = FIRST_SET("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE");
  return locate(arena, chosen, "hub", &out->caches[out->cache_count++]);
}

static bd_status read_if_allowed(bd_arena *arena, const char *path, const char **out) {
  bd_text stored = {"", 0};
  if (access(path, R_OK) == 0) BD_CHECK(bd_file_read(arena, path, &stored)); /* In a shared home it may be another's. */
  *out = stored.data;
  return BD_OK;
}

/* `hf auth login` keeps a profile in an INI file, as the section [oauth-PROFILE] with a line hf_token = TOKEN. */
static bd_status read_profile(bd_arena *arena, const char *path, const char *profile, const char **token) {
  static const char key[] = "hf_token";
  const char *text, *heading;
  BD_CHECK(read_if_allowed(arena, path, &text));
  BD_CHECK(bd_arena_printf(arena, &heading, "[oauth-%s]", profile));
  bool is_within = false;
  for (const char *line = text; *line; line += strspn(line, "\r\n")) {
    if (*line == '[') is_within = strncmp(line, heading, strlen(heading)) == 0;
    if (is_within && strncmp(line, key, strlen(key)) == 0) {
      const char *rest = line + strlen(key), *value = rest + strspn(rest, " \t=:");
      if (value > rest) return bd_arena_printf(arena, token, "%.*s", (int)strcspn(value, "\r\n"), value);
    }
    line += strcspn(line, "\r\n");
  }
  *token = "";
  bd_notice("HF_PROFILE names a profile that is not in %s, so no token is sent", path);
  return BD_OK;
}

/* A profile excludes every other source, which would be another account's. */
static bd_status find_token(bd_arena *arena, const char **token, const char **origin) {
  const char *profile = FIRST_SET("HF_PROFILE"), *path;
  *token = FIRST_SET("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
  *origin = "HF_TOKEN";
  if (*token && !profile) return BD_OK;
  BD_CHECK(locate(arena, FIRST_SET("HF_TOKEN_PATH"), "token", &path));
  *origin = path;
  if (!profile) return read_if_allowed(arena, path, token);
  BD_CHECK(bd_arena_printf(arena, origin, "%.*sstored_tokens", (int)(bd_base_name(path) - path), path));
  return read_profile(arena, *origin, profile, token);
}

bd_status bd_hub_token(bd_arena *arena, const char **out) {
  *out = NULL;
  if (is_on(FIRST_SET("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return BD_OK;
  const char *token, *origin;
  BD_CHECK(find_token(arena, &token, &origin));
  static const char space[] = " \t\r\n";
  token += strspn(token, space);
  int size = 0;
  while (token[size] > ' ' && token[size] <= '~') size++;
  if (token[size + strspn(token + size, space)])
    return bd_fail(BD_ERR_USAGE, "the token in %s holds a space, a line break or a character outside ASCII", origin);
  return size ? bd_arena_printf(arena, out, "%.*s", size, token) : BD_OK;
}
