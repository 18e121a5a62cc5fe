/* Preloaded, this has the kernel seem to know Landlock only up to the ABI in LANDLOCK_ABI.
 * With NO_SCOPES it refuses the scopes of that ABI, as some RHEL 9 kernels do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

enum { CREATE_RULESET = 444, ASK_VERSION = 1 };

static long (*real)(long, ...);
static long newest;
static int refuses_scopes;

__attribute__((constructor)) static void prepare(void) {
  real = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
  newest = atol(getenv("LANDLOCK_ABI"));
  refuses_scopes = getenv("NO_SCOPES") != NULL;
}

long syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (!real) prepare();
  if (number == CREATE_RULESET && refuses_scopes && b >= 24 && ((long *)a)[2]) return errno = EINVAL, -1;
  long result = real(number, a, b, c, d, e, f);
  return number == CREATE_RULESET && (int)c == ASK_VERSION && result > newest ? newest : result;
}
