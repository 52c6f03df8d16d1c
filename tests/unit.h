/* cmocka with what it needs included first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/status.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* A failed test never returns. Older cmocka does not declare that, and the analyser needs to know. */
#define FAIL(...)            \
  do {                       \
    fail_msg(__VA_ARGS__);   \
    __builtin_unreachable(); \
  } while (0)

#define assert_ok(call)                                     \
  do {                                                      \
    if ((call) != BD_OK) FAIL("%s: %s", #call, bd_error()); \
  } while (0)

#define assert_fails(call, words)                                                              \
  do {                                                                                         \
    if ((call) == BD_OK) FAIL("%s succeeded", #call);                                          \
    if (!strstr(bd_error(), words)) FAIL("\"%s\" does not mention \"%s\"", bd_error(), words); \
  } while (0)
