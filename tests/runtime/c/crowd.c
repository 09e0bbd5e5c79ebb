/* `crowd FIRST SECOND THREADS`: load two models, call them from several threads at once, unload them, and repeat. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "expect.h"
#include "tvm_ops.h"

enum { ELEMENTS = 96 * 96, CALLERS = 4, CALLS = 12, LOADS = 4 };

static const tvm_ops_model *models[2];
static size_t threads;
static float x[ELEMENTS], wanted[2][ELEMENTS];

static tvm_ops_context *prepared(const tvm_ops_model *model, tvm_ops_options options) {
  tvm_ops_context *context;
  EXPECT(!model->create(&options, &context) && !model->prepare(context, &model->input(0)->shape, 1));
  return context;
}

static void *keep_calling(void *argument) {
  const size_t self = (size_t)argument;
  const tvm_ops_model *model = models[self % 2];
  /* Each model's tasks run on each pool. */
  tvm_ops_options options = {sizeof options, threads, models[self / 2]->pool};
  tvm_ops_context *context = prepared(model, options);
  for (int call = 0; call < CALLS; call++) {
    float y[ELEMENTS] = {0};
    EXPECT(!model->invoke(context, (tvm_ops_buffer[]){{x, sizeof x}, {y, sizeof y}}, 2));
    EXPECT(!memcmp(y, wanted[self % 2], sizeof y));
    if (call % 4 == 1) usleep(4000); /* Long enough for the workers to fall asleep. */
  }
  model->destroy(context);
  return NULL;
}

static void *load(const char *path, int which) {
  void *library = dlopen(path, RTLD_NOW);
  if (!library) fputs(dlerror(), stderr);
  EXPECT(library);
  const tvm_ops_model *model = ((const tvm_ops_model *(*)(void))dlsym(library, "tvm_ops_get_model"))();
  tvm_ops_context *context = prepared(models[which] = model, (tvm_ops_options){sizeof(tvm_ops_options), 1});
  EXPECT(!model->invoke(context, (tvm_ops_buffer[]){{x, sizeof x}, {wanted[which], sizeof x}}, 2));
  model->destroy(context);
  return library;
}

int main(int count, char **arguments) {
  EXPECT(count == 4);
  threads = atoi(arguments[3]);
  for (int index = 0; index < ELEMENTS; index++) x[index] = index % 17 / 16.0f;
  for (int round = 0; round < LOADS; round++) {
    void *libraries[] = {load(arguments[1], 0), load(arguments[2], 1)};
    pthread_t callers[CALLERS];
    for (size_t index = 0; index < CALLERS; index++)
      EXPECT(!pthread_create(&callers[index], NULL, keep_calling, (void *)index));
    for (size_t index = 0; index < CALLERS; index++) pthread_join(callers[index], NULL);
    if (round % 2) usleep(20000); /* Workers are dismissed both while they spin and while they sleep. */
    for (int which = 0; which < 2; which++)
      EXPECT(!dlclose(libraries[which]) && !dlopen(arguments[1 + which], RTLD_NOW | RTLD_NOLOAD));
  }
  return 0;
}
