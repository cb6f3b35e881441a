// Preloaded into a job, this reports the two calls that decide whether the CUDA driver has started and whether
// Kineto can ever see a device. It claims that there is one device if WATCH_DEVICES is set.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CUDA_SUCCESS = 0, CUDA_NO_DEVICE = 100 };

static void report(const char *line) { write(STDOUT_FILENO, line, strlen(line)); }

int cudaGetDeviceCount(int *count) {
    report("watch: driver\n");
    *count = getenv("WATCH_DEVICES") != NULL;
    return *count ? CUDA_SUCCESS : CUDA_NO_DEVICE;
}

// The real one is always told that there is no device, since there may be none.
void libkineto_init(bool cpu_only, bool logs_errors) {
    report(cpu_only ? "watch: kineto without a device\n" : "watch: kineto with a device\n");
    void *torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    void (*real)(bool, bool) = dlsym(torch, "libkineto_init");
    real(true, logs_errors);
}
