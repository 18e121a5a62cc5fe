/* Records a crash and ends the run, without the cost of printing a report. */
#include "runtime.h"

extern int __asan_report_present(void) __attribute__((weak));
extern const char *__asan_get_report_description(void) __attribute__((weak));
extern void *__asan_get_report_address(void) __attribute__((weak));
extern void __sanitizer_set_death_callback(void (*)(void)) __attribute__((weak));

/* The thread that is recording, or is in the program's handler for what it recorded; or 0. */
static long recorder;

/* Returns an address in the heap block that is nearest to a bad access, as ASan's shadow shows it,
 * or 0 if the access is not near one. */
static uintptr_t nearest_heap_byte(uintptr_t address) {
  enum { REDZONE = (signed char)0xfa, FREED = (signed char)0xfd, MAX_DISTANCE = 4096 };
  if (address < 0x10007fff8000 + MAX_DISTANCE || address > 0x7fffffffffff - MAX_DISTANCE) return 0;
  for (uintptr_t distance = 0; distance < MAX_DISTANCE; distance += 8) {
    const uintptr_t sides[] = {(address & -8UL) - distance, (address & -8UL) + distance};
    for (size_t side = 0; side < COUNT(sides); side++) {
      const signed char shadow = *SHADOW_OF(sides[side]);
      if (shadow != REDZONE) return shadow >= 0 || shadow == FREED ? sides[side] : 0;
    }
  }
  return 0;
}

static void begin(enum fault fault, uint64_t detail, uintptr_t address) {
  long thread = SYS(gettid, 0), other = 0;
  while (!__atomic_compare_exchange_n(&recorder, &other, thread, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
    /* Unwinding a smashed stack can fault in its turn, and a program's own handler often aborts.
     * The first fault is the crash. */
    if (other == thread) end_run(EVENT_ENDED, 1 << 8);
    /* If that thread has exited from its handler, or a wild write made its id up, take its place.
     * */
    if (SYS(tgkill, SYS(getpid, 0), other, 0) < 0) continue;
    const struct timespec moment = {0, 100000};
    SYS(nanosleep, &moment);
    other = 0;
  }
  control->notes &= ~(NOTE_RECOVERED | NOTE_IN_CHILD);
  control->fault = fault;
  control->detail = detail;
  control->fault_address = address;
  control->frame_count = control->thrown_count = 0;
  /* Only a trace needs the block. */
  const bool has_shadow = __asan_report_present && (fault == FAULT_ACCESS || fault == FAULT_REPORT);
  control->nearest_heap_byte = has_shadow && settings.stream_size ? nearest_heap_byte(address) : 0;
  control->error_number = errno;
}

/* Records up to `depth` frames of the user's code. `pc` is where the fault happened, or 0 if that
 * is not known. */
static void record_stack(uintptr_t pc, uint64_t depth) {
  struct origin origin;
  if (image_origin(pc, &origin)) {
    control->frames[0] = origin.frame;
    control->frame_count = 1;
    if (origin.in_copy && depth == 1) return;
  }
  unwind_stack(control->frames, &control->frame_count, MAX_FRAMES, depth);
}

static NORETURN void finish(uintptr_t pc, uint64_t depth) {
  record_stack(pc, depth);
  end_run(EVENT_ENDED, 1 << 8);
}

/* Returns the failure that a signal stands for, if it is one of those that are watched for. */
static enum fault watched_fault(int signal, const siginfo_t *info) {
  const struct range byte = {(uintptr_t)info->si_addr, (uintptr_t)info->si_addr + 1};
  if (is_stop_request(signal, info)) return FAULT_STOPPED;
  if (signal == SIGXFSZ) return FAULT_FILE_FULL;
  if (signal == SIGSEGV && info->si_code == SEGV_ACCERR && range_contains(target_input, byte))
    return FAULT_INPUT_WRITE;
  return FAULT_NONE;
}

static void record_signal(int signal, const siginfo_t *info, greg_t *registers, enum fault watched) {
  const uintptr_t address = (uintptr_t)info->si_addr, ip = registers[REG_RIP], sp = registers[REG_RSP];
  /* This is ASan's rule, so that a plain run gives the crash the same name. */
  bool overflow = signal == SIGSEGV && (info->si_code == SEGV_MAPERR || info->si_code == SEGV_ACCERR) &&
                  address + PAGE > sp && address < sp + 0xffff;
  /* For an address that is not canonical the kernel gives 0, which would pass for a null pointer. */
  bool is_unknown = signal == SIGSEGV && (info->si_code == SI_KERNEL || info->si_code <= 0);
  if (watched) begin(watched, signal, signal == SIGXFSZ ? (uintptr_t)registers[REG_RSI] : address);
  else begin(overflow ? FAULT_STACK_OVERFLOW : FAULT_SIGNAL, signal, is_unknown ? UINTPTR_MAX : address);
  if (signal == SIGABRT) unwind_report_throw();
  /* The kernel reports a breakpoint at the instruction that follows it. */
  if (signal == SIGTRAP && info->si_code == SI_KERNEL) registers[REG_RIP]--;
  struct origin origin;
  if (image_origin(registers[REG_RIP], &origin)) {
    registers[REG_RSP] += origin.lowered;
  } else if (signal == SIGSEGV && address == ip) {
    /* A call through a bad pointer: go back into the call. */
    registers[REG_RIP] = *(greg_t *)sp - 1;
    registers[REG_RSP] += sizeof(greg_t);
  }
  const bool is_deliberate = signal == SIGABRT || signal == SIGILL || signal == SIGTRAP;
  record_stack(registers[REG_RIP], overflow ? MAX_FRAMES : settings.depth + is_deliberate * HANDLER_FRAMES);
  registers[REG_RIP] = ip;
  registers[REG_RSP] = sp;
}

void crash_on_signal(int signal, siginfo_t *info, void *context) {
  if (signal == SIGILL && image_on_loader_event(context)) return;
  if (is_stop_request(signal, info)) {
    if (!accept_stop(context)) return;
    /* Unless that is a failure, nobody asks where the run was or what its status is. */
    if (!(settings.watches & WATCH_LIMITS)) end_run(EVENT_ENDED, 0);
  }
  /* Only a signal that was sent can be ignored. */
  if (handlers_ignore(signal) && info->si_code <= 0) return;
  const enum round_trap trap = signal == SIGILL ? rounds_on_trap(context) : TRAP_OTHER;
  if (trap == TRAP_PASSED) return;
  const enum fault watched = trap == TRAP_ENDS_RUN ? FAULT_LOOP : watched_fault(signal, info);
  record_signal(signal, info, ((ucontext_t *)context)->uc_mcontext.gregs, watched);
  if (watched || !handlers_catch(signal)) end_run(EVENT_ENDED, 1 << 8);
  control->notes |= NOTE_HANDLING;
  if (settings.ends_at_fault) end_run(EVENT_ENDED, 1 << 8);
  handlers_call(signal, info, context);
  control->notes &= ~NOTE_HANDLING;
  /* A fault that the handler did not fix comes again, but abort goes on to end the process unseen.
   * */
  if (signal != SIGABRT) control->fault = FAULT_NONE;
  crash_reset();
}

/* Records who calls exit. Only for a fuzz target is that a failure in itself. */
void crash_on_exit(void) {
  const uint64_t depth = settings.depth + HANDLER_FRAMES;
  if (recorder) return;
  if (settings.watches & WATCH_TARGET_EXIT && target_input.start) {
    begin(FAULT_TARGET_EXIT, 0, 0);
    finish(0, depth);
  }
  if (settings.watches & WATCH_RESULT && !control->frame_count) record_stack(0, depth);
  if (settings.watches & WATCH_LEAKS) driver_clear_dead_stack();
}

void crash_on_longjmp(void) {
  if (!recorder || recorder != SYS(gettid, 0)) return;
  control->notes = (control->notes & ~NOTE_HANDLING) | NOTE_RECOVERED;
  crash_reset();
}

/* Records a bad access and ends the run. It picks the shadow byte that names the error as ASan
 * does. */
static NORETURN void bad_access(uintptr_t address, size_t size, void *return_address) {
  const signed char *shadow = SHADOW_OF(address);
  if (*shadow == 0 && size > 8) shadow++;
  if (*shadow > 0) shadow++;
  begin(FAULT_ACCESS, (unsigned char)*shadow, address);
  finish((uintptr_t)return_address - 1, settings.depth);
}

/* Takes the place of __asan_report_load* and _store*. */
void crash_on_access(uintptr_t address, size_t size) {
  bad_access(address, size, __builtin_return_address(0));
}

/* Called before a very long memcpy or memmove, or a memset with `from` as `to`. Given a length
 * that has wrapped around, ASan reads gigabytes of shadow before it looks for the first bad byte.
 * We look at once, and leave to ASan whatever it would report in another way. */
void crash_on_long_copy(uintptr_t to, uintptr_t from, size_t size) {
  const struct range memory = {0x10007fff8000, 0x7fffffffffff};
  const struct range source = {from, from + size}, target = {to, to + size};
  if (size > memory.end || !range_contains(memory, source) || (to != from && range_overlaps(source, target)))
    return;
  for (uintptr_t at = from & -8UL; at < from + LONG_COPY - 8; at += 8) {
    signed char addressable = *SHADOW_OF(at);
    if (!addressable) continue;
    if (addressable > 0) at += addressable;
    bad_access(at > from ? at : from, size, __builtin_return_address(0));
  }
}

static NORETURN void report(const char *name, uintptr_t address) {
  begin(FAULT_REPORT, 0, address);
  size_t n = 0;
  for (; name && name[n] && n + 1 < sizeof control->text; n++) control->text[n] = name[n];
  control->text[n] = 0;
  finish(0, settings.depth);
}

void crash_on_error(void) {
  report(__asan_get_report_description ? __asan_get_report_description() : NULL,
         __asan_get_report_address ? (uintptr_t)__asan_get_report_address() : 0);
}

/* gcc's libasan calls this one. clang links its own into the program, where it is patched. */
EXPORTED void __asan_on_error(void) { crash_on_error(); }

/* ASan comes here with a report if the linker has folded its hook with other empty functions. */
static void on_sanitizer_death(void) {
  if (__asan_report_present && __asan_report_present()) crash_on_error();
  report(NULL, 0);
}

void crash_prepare(void) {
  if (settings.watches & WATCH_LIMITS && !settings.snapshots) signals_handle(STOP_SIGNAL, crash_on_signal);
  if (settings.watches & WATCH_RESULT) signals_handle(SIGXFSZ, crash_on_signal);
  if (settings.panic_entry) image_trap(image_address(settings.panic_entry));
  if (__sanitizer_set_death_callback) __sanitizer_set_death_callback(on_sanitizer_death);
  /* The unwinder sets itself up on first use, which a signal handler is no place for. */
  uint64_t frame, count;
  unwind_stack(&frame, &count, 1, 1);
}

void crash_reset(void) { __atomic_store_n(&recorder, 0, __ATOMIC_SEQ_CST); }
