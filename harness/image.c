/* Loads each module's probed copy beside it, and maps addresses between the two. */
#include <link.h>
#include <sys/stat.h>

#include "runtime.h"

enum { MAX_MODULES = 256, JUMP_SIZE = 5, INVALID_INSTRUCTION = 0x06 };
#define HUGE_PAGE (2UL << 20)
#define HUGE_UP(n) (((uintptr_t)(n) + HUGE_PAGE - 1) & -HUGE_PAGE)

PERSISTENT static struct module {
  const struct module_plan *plan;
  const struct map_entry *map;
  uintptr_t original; /* Where the module's span starts. */
  uintptr_t copy;     /* 0 if the module is not loaded. */
  bool listed;        /* Whether the loader has named it since we last asked. */
} modules[MAX_MODULES];
PERSISTENT static size_t module_count;
PERSISTENT static const char *plan;

/* Finds room for `size` bytes that 32-bit displacements can reach from all of the module: below
 * it if possible, since the heap grows above. Code will start `lead` bytes in, on a huge page. */
static uintptr_t reserve_near(const struct module *module, size_t lead, size_t size) {
  const uintptr_t reach = (1UL << 31) - HUGE_PAGE * 2 - module->plan->span_size - size;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  for (int below = 1; below >= 0; below--) {
    for (uintptr_t distance = reach; distance >= 64 * HUGE_PAGE; distance -= 16 * HUGE_PAGE) {
      if (below && module->original < distance + size + HUGE_PAGE) continue;
      uintptr_t near = below ? module->original - distance : module->original + distance;
      uintptr_t wanted = HUGE_UP(near + lead) - lead;
      long got = SYS(mmap, wanted, size, PROT_NONE, flags, -1, 0);
      if ((uintptr_t)got == wanted) return wanted;
      if (got > 0) SYS(munmap, got, size);
    }
  }
  fail("find room for the probes within 2 GB of the program", -ENOMEM);
}

/* Maps shared memory a second time. Its descriptor is gone by the time of a dlopen. */
static void map_again(const void *mapped, size_t size, uintptr_t at, const char *what) {
  must(SYS(mremap, mapped, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, at), what);
}

/* Lays out the probes' data, the code and the table for indirect jumps, in that order. */
static void map_copy(struct module *module) {
  const struct module_plan *p = module->plan;
  const int writable = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  uintptr_t data = reserve_near(module, settings.data_size,
                                settings.data_size + p->code_size + p->table_size);
  module->copy = data + settings.data_size;
  if (module - modules < MAX_PUBLISHED_MODULES) {
    control->bases[module - modules][0] = module->original;
    control->bases[module - modules][1] = module->copy;
  }
  map_again(probe_data, settings.data_size, data, "map the probes' data");
  must(SYS(mmap, module->copy, p->code_size, writable, anonymous, -1, 0), "map the probed code");
  map_again(plan + p->table_at, p->table_size, module->copy + p->code_size, "map the jump table");
  SYS(madvise, module->copy, p->code_size, MADV_HUGEPAGE);
  memcpy((void *)module->copy, plan + p->code_at, p->code_size);
  /* Drop the source pages, or the code would count twice against the limit on memory. */
  SYS(madvise, plan + p->code_at, p->code_size, MADV_DONTNEED);

  const uint32_t *relocations = (const uint32_t *)(plan + p->relocations_at);
  for (size_t i = 0; i < p->relocation_count; i++) {
    typedef uint32_t unaligned __attribute__((aligned(1)));
    *(unaligned *)(module->copy + relocations[i]) += (uint32_t)(module->original - module->copy);
  }
  void **hooks = (void **)module->copy;
  hooks[HOOK_FLUSH] = (void *)stream_flush;
  hooks[HOOK_ACCESS] = (void *)crash_on_access;
  hooks[HOOK_LONG_COPY] = (void *)crash_on_long_copy;
  hooks[HOOK_ERROR] = (void *)crash_on_error;
  hooks[HOOK_ROUND] = (void *)rounds_on_overdraft;
  unwind_fill_hooks(hooks + HOOK_UNWINDER);
  must(SYS(mprotect, module->copy, p->code_size, PROT_READ | PROT_EXEC), "run the probed code");
}

static void protect_text(const struct dl_phdr_info *info, int extra) {
  for (const Elf64_Phdr *h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; h++) {
    if (h->p_type != PT_LOAD || !(h->p_flags & PF_X)) continue;
    uintptr_t start = info->dlpi_addr + h->p_vaddr;
    int access = PROT_READ | PROT_EXEC | (h->p_flags & PF_W ? PROT_WRITE : 0) | extra;
    must(SYS(mprotect, start & -PAGE, start % PAGE + h->p_memsz, access), "patch the program");
  }
}

static void redirect_entries(const struct module *module, const struct dl_phdr_info *info) {
  const struct patch *patches = (const struct patch *)(plan + module->plan->patches_at);
  protect_text(info, PROT_WRITE);
  for (size_t i = 0; i < module->plan->patch_count; i++) {
    unsigned char *entry = (unsigned char *)(module->original + patches[i].original);
    uint32_t distance = module->copy + patches[i].copy - (uintptr_t)(entry + JUMP_SIZE);
    entry[0] = 0xe9;
    memcpy(entry + 1, &distance, sizeof distance);
  }
  protect_text(info, 0);
}

static int on_module(struct dl_phdr_info *info, size_t size, void *changed) {
  (void)size;
  for (struct module *module = modules; module < modules + module_count; module++) {
    if (!module->copy || module->original != info->dlpi_addr + module->plan->span_start) continue;
    module->listed = true;
    return 0;
  }
  struct stat file;
  if (SYS(stat, modules[0].copy ? info->dlpi_name : "/proc/self/exe", &file) < 0) return 0;
  for (struct module *module = modules; module < modules + module_count; module++) {
    if (module->copy || module->plan->device != file.st_dev || module->plan->inode != file.st_ino)
      continue;
    module->original = info->dlpi_addr + module->plan->span_start;
    map_copy(module);
    redirect_entries(module, info);
    module->listed = *(bool *)changed = true;
    break;
  }
  return 0;
}

/* Gives each loaded module its copy, and unmaps the copies of those that are gone. Returns whether
 * anything changed. */
static bool follow_loader(void) {
  bool changed = false;
  dl_iterate_phdr(on_module, &changed);
  for (struct module *module = modules; module < modules + module_count; module++) {
    if (module->copy && !module->listed) {
      const size_t size = settings.data_size + module->plan->code_size + module->plan->table_size;
      SYS(munmap, module->copy - settings.data_size, size);
      module->copy = 0;
      changed = true;
    }
    module->listed = false;
  }
  return changed;
}

static void overwrite_code(uintptr_t address, const void *bytes, size_t size) {
  const size_t span = address % PAGE + size;
  must(SYS(mprotect, address & -PAGE, span, PROT_READ | PROT_WRITE | PROT_EXEC), "patch the program");
  memcpy((void *)address, bytes, size);
  must(SYS(mprotect, address & -PAGE, span, PROT_READ | PROT_EXEC), "patch the program");
}

/* Makes an instruction that has no copy raise SIGILL. */
void image_trap(uintptr_t address) { overwrite_code(address, &(char){INVALID_INSTRUCTION}, 1); }

/* Sends the calls of a function that has no copy to one of ours. */
void image_replace(uintptr_t function, void *replacement) {
  unsigned char jump[14] = {0xff, 0x25}; /* jmp [rip], and then the address */
  memcpy(jump + 6, &replacement, sizeof replacement);
  overwrite_code(function, jump, sizeof jump);
}

/* Handles the trap in the loader, and returns false for any other fault. For debuggers, the loader
 * calls an empty function once it has mapped a library and before it runs any of it. Wrapping
 * dlopen instead would change the folders that dlopen searches. */
bool image_on_loader_event(ucontext_t *context) {
  greg_t *registers = context->uc_mcontext.gregs;
  if ((uintptr_t)registers[REG_RIP] != _r_debug.r_brk) return false;
  registers[REG_RIP] = *(greg_t *)registers[REG_RSP];
  registers[REG_RSP] += sizeof(greg_t);
  if (_r_debug.r_state != RT_CONSISTENT) return true;
  const bool was_protected = snapshot_protect(false);
  if (follow_loader()) snapshot_discard(SYS_mmap);
  snapshot_protect(was_protected);
  return true;
}

void image_load_all(void) {
  long size = must(SYS(lseek, PLAN_FD, 0, 2), "read the plan");
  plan = (const char *)must(SYS(mmap, ASIDE(ASIDE_PLAN), size, PROT_READ, MAP_SHARED, PLAN_FD, 0), "map the plan");
  module_count = *(const uint64_t *)plan;
  if (module_count > MAX_MODULES) fail("probe more than 256 libraries", -E2BIG);
  for (size_t i = 0; i < module_count; i++) {
    modules[i].plan = (const struct module_plan *)(plan + sizeof(uint64_t)) + i;
    modules[i].map = (const struct map_entry *)(plan + modules[i].plan->map_at);
  }
  follow_loader();
  if (!modules[0].copy) fail("find the program, which has changed since it was read", -ESTALE);
  bool awaited = false;
  for (size_t i = 0; i < module_count; i++) awaited |= !modules[i].copy;
  if (awaited) image_trap(_r_debug.r_brk);
}

uintptr_t image_address(uint64_t frame) { return modules[frame >> 32].original + (uint32_t)frame; }

/* Returns the last entry of the map at or before `offset` in the copy. */
static const struct map_entry *entry_at(const struct module *module, uint32_t offset) {
  size_t low = 0, high = module->plan->map_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (module->map[middle].copy <= offset) low = middle + 1;
    else high = middle;
  }
  return low ? &module->map[low - 1] : NULL;
}

/* Fills in `origin`, and returns whether `address` is in a module or its copy. An address in a copy
 * leads to the start of the instruction that it was made from. */
bool image_origin(uintptr_t address, struct origin *origin) {
  for (uint64_t i = 0; i < module_count; i++) {
    const struct module *module = &modules[i];
    uintptr_t offset = address - module->original;
    origin->lowered = 0;
    if (!module->copy) continue;
    origin->in_copy = address - module->copy < module->plan->code_size;
    if (origin->in_copy) {
      const struct map_entry *entry = entry_at(module, address - module->copy);
      if (!entry) return false;
      offset = entry->original;
      origin->lowered = entry->lowered;
    }
    if (offset >= module->plan->span_size) continue;
    origin->address = module->original + offset;
    origin->frame = i << 32 | offset;
    return true;
  }
  return false;
}

/* Returns the address of an instruction's copy, or `original` itself if it has none. */
uintptr_t image_copy_of(uintptr_t original) {
  for (const struct module *module = modules; module < modules + module_count; module++) {
    uintptr_t offset = original - module->original;
    if (!module->copy || offset >= module->plan->span_size) continue;
    size_t low = 0, count = module->plan->ordered_count, high = count;
    while (low < high) {
      size_t middle = (low + high) / 2;
      if (module->map[middle].original < offset) low = middle + 1;
      else high = middle;
    }
    if (low < count && module->map[low].original == offset) return module->copy + module->map[low].copy;
  }
  return original;
}

/* Replaces the first byte of an instruction's copy, and returns the old byte. */
unsigned char image_poke(uint64_t frame, unsigned char byte) {
  const struct module *module = &modules[frame >> 32];
  if (!module->copy) fail("set a breakpoint in a library that is not loaded yet", -ENOENT);
  unsigned char *at = (unsigned char *)image_copy_of(image_address(frame)), old = *at;
  /* All of the code is unprotected at once, so that its huge pages are not split. */
  const size_t size = module->plan->code_size;
  must(SYS(mprotect, module->copy, size, PROT_READ | PROT_WRITE), "set a breakpoint");
  *at = byte;
  must(SYS(mprotect, module->copy, size, PROT_READ | PROT_EXEC), "set a breakpoint");
  return old;
}
