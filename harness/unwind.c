/* Lets libgcc unwind through the copies, for C++ exceptions and our own backtraces.
 *
 * A copy has no unwind tables. We hand out the original's, with the function's start moved so
 * that the copy's address lies as far into it as the original instruction does. A landing pad is
 * then computed from that moved start, so it is moved back and taken to its copy. */
#include <dlfcn.h>

#include "runtime.h"

struct bases {
  uintptr_t text, data, function;
};

PERSISTENT static void *(*real_find_fde)(void *, void *);
PERSISTENT static void (*real_set_ip)(void *, uintptr_t);
extern uintptr_t _Unwind_GetIPInfo(void *context, int *is_exact);

/* Other libraries' constructors may throw before ours has run. */
void unwind_prepare(void) {
  if (real_set_ip) return;
  real_find_fde = (void *(*)(void *, void *))dlsym(RTLD_NEXT, "_Unwind_Find_FDE");
  real_set_ip = (void (*)(void *, uintptr_t))dlsym(RTLD_NEXT, "_Unwind_SetIP");
}

static uintptr_t distance_from_original(uintptr_t pc) {
  struct origin origin;
  return image_origin(pc, &origin) ? pc - origin.address : 0;
}

void *unwind_find_fde(void *pc, void *bases) {
  unwind_prepare();
  uintptr_t distance = distance_from_original((uintptr_t)pc);
  void *entry = real_find_fde((char *)pc - distance, bases);
  if (entry) ((struct bases *)bases)->function += distance;
  return entry;
}

void unwind_set_ip(void *context, uintptr_t ip) {
  int is_exact = 0;
  uintptr_t pc = _Unwind_GetIPInfo(context, &is_exact);
  unwind_prepare();
  real_set_ip(context, image_copy_of(ip - distance_from_original(pc - !is_exact)));
}

EXPORTED void *_Unwind_Find_FDE(void *pc, void *bases) { return unwind_find_fde(pc, bases); }

EXPORTED void _Unwind_SetIP(void *context, uintptr_t ip) { unwind_set_ip(context, ip); }
