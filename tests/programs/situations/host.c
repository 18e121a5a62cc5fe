/* Calls the library: one that it was linked with, or the one that it opens before or after
 * reading its input. */
#include <dlfcn.h>
#include <stdio.h>

typedef int entry_function(const unsigned char *, size_t);
entry_function entry;

int main(int count, char **arguments) {
  unsigned char data[16];
  (void)arguments;
#ifdef PLUGIN
  void *plugin = count > 1 ? NULL : dlopen(PLUGIN, RTLD_NOW);
  size_t size = fread(data, 1, sizeof data, stdin);
  if (!plugin) {
    dlclose(dlopen(PLUGIN, RTLD_NOW));
    plugin = dlopen(PLUGIN, RTLD_NOW);
  }
  int result = ((entry_function *)dlsym(plugin, "entry"))(data, size);
  dlclose(plugin);
  return result;
#else
  return entry(data, fread(data, 1, sizeof data, stdin)) * count;
#endif
}
