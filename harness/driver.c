/* A main for libFuzzer's targets. Their own clears tens of megabytes and starts a thread for
 * every input, which no snapshot could keep up with.
 *
 * Unlike the rest of the runtime this acts for the program, so it uses the C library: the server
 * must see the input being opened, and a sanitizer must see it being read. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime.h"

typedef int main_function(int, char **, char **);
typedef int start_function(main_function *, int, char **, void *, void *, void *, void *);

extern void __msan_unpoison_param(size_t count) __attribute__((weak));

static void define_arguments(void) {
  if (__msan_unpoison_param) __msan_unpoison_param(2);
}

typedef int target_function(const unsigned char *, size_t);

static int run_target(int count, char **arguments, target_function *target) {
  const char *path = NULL;
  for (int i = 1; i < count; i++)
    if (names_input(AT_FDCWD, (long)arguments[i], 0)) path = arguments[i];
  if (!path) fail("find the input among the fuzz target's arguments", -ENOENT);
  if (settings.fuzz_initialize) {
    /* Targets keep these pointers, and MemorySanitizer takes static memory as initialised. */
    static int kept_count;
    static char **kept_arguments;
    kept_count = count, kept_arguments = arguments;
    define_arguments();
    ((int (*)(int *, char ***))image_address(settings.fuzz_initialize))(&kept_count, &kept_arguments);
  }
  int file = open(path, O_RDONLY);
  off_t size = lseek(file, 0, SEEK_END);
  /* No larger than the input, so that a sanitizer sees a read past its end. */
  unsigned char *data = size < 0 ? NULL : malloc(size);
  if (!data || pread(file, data, size, 0) != size) return 1;
  close(file);
  define_arguments();
  target(data, size);
  free(data);
  return 0;
}

static int replace_main(int count, char **arguments, char **environment) {
  (void)environment;
  return run_target(count, arguments, (target_function *)image_address(settings.fuzz_target));
}

/* Takes the place of the driver that a program's own main calls, once that has set things up. */
static int replace_driver(int *count, char ***arguments, target_function *target) {
  exit(run_target(*count, *arguments, target));
}

EXPORTED start_function __libc_start_main;

int __libc_start_main(main_function *own, int count, char **arguments, void *a, void *b, void *c, void *d) {
  start_function *real = (start_function *)dlsym(RTLD_NEXT, "__libc_start_main");
  if (settings.fuzz_driver) image_replace(image_address(settings.fuzz_driver), (void *)replace_driver);
  return real(settings.fuzz_target ? replace_main : own, count, arguments, a, b, c, d);
}
