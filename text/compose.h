/* NFC. */
#pragma once

#include "text/rewrite.h"

bd_status bd_compose(bd_rewrite *rewrite);
