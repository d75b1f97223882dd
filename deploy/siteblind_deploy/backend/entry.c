/* The library that Triton loads as a backend. It starts Python in the server's process, and hands it each call.
   It uses only the stable interfaces of Triton and Python, so it needs the headers of neither. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { ERROR_INTERNAL = 1 };
extern void *TRITONSERVER_ErrorNew(int code, const char *message);

/* Each of these returns a TRITONSERVER_Error, or NULL on success. */
typedef void *Load(void *instance);
typedef void *Execute(void *instance, void **requests, uint32_t count);

static Load *load;
static Execute *execute;
static sem_t started;

/* Python's main thread calls this and stays here, so that the interpreter lives as long as the server. */
void siteblind_serve(Load *python_load, Execute *python_execute) {
    load = python_load;
    execute = python_execute;
    sem_post(&started);
    for (;;) pause();
}

/* Python finds its packages from the first argument, just as if that program had been run. */
static void *run_python(void *python_main) {
    Dl_info self;
    dladdr(&started, &self);
    char *arguments[] = {getenv("SITEBLIND_PYTHON"), "-P", "-m", "siteblind_deploy.backend", (char *)self.dli_fname};
    ((int (*)(int, char **))python_main)(sizeof arguments / sizeof *arguments, arguments);
    sem_post(&started); /* It returns only if it has failed. */
    return NULL;
}

void *TRITONBACKEND_Initialize(void *backend) {
    (void)backend;
    void *python = dlopen(getenv("SITEBLIND_LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL);
    void *python_main = python ? dlsym(python, "Py_BytesMain") : NULL;
    if (!python_main) return TRITONSERVER_ErrorNew(ERROR_INTERNAL, dlerror());

    pthread_t thread;
    sem_init(&started, 0, 0);
    if (pthread_create(&thread, NULL, run_python, python_main) == 0)
        while (sem_wait(&started) != 0) continue; /* A signal interrupted the wait. */
    return load ? NULL : TRITONSERVER_ErrorNew(ERROR_INTERNAL, "the backend's Python did not start");
}

void *TRITONBACKEND_ModelInstanceInitialize(void *instance) { return load(instance); }

void *TRITONBACKEND_ModelInstanceExecute(void *instance, void **requests, uint32_t count) {
    return execute(instance, requests, count);
}
