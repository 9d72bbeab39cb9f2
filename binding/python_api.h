// CPython's stable ABI for 3.10, with the buffer protocol, which 3.10 has but which joined that ABI only in 3.11.
#pragma once

#include <Python.h>
#include <dlfcn.h>
#include <slimtensor/slimtensor.h>

#ifndef Py_bf_getbuffer
#define Py_bf_getbuffer 1
#endif

typedef struct {
  void* data;
  PyObject* owner;
  Py_ssize_t nbytes, item_size;
  int read_only, rank;
  char* format;
  Py_ssize_t *shape, *strides, *suboffsets;
  void* internal;
} Buffer;
enum { kBufferWithStrides = 0x18 };

extern int get_buffer(PyObject* object, Buffer* view, int flags) __asm__("PyObject_GetBuffer");
extern void release_buffer(Buffer* view) __asm__("PyBuffer_Release");
extern int fill_buffer(Buffer* view, PyObject* owner, void* data, Py_ssize_t nbytes, int read_only,
                       int flags) __asm__("PyBuffer_FillInfo");

// From glue.c: a SlimRelease that drops a reference to a Python object.
void release_object(void* object);

// From arrays.c.
enum { kMostPlainRank = 8 };
typedef struct {
  Buffer view;
  int64_t strides[kMostPlainRank];
} Input;
// Holds the array's buffer and describes it, if it is a plain array that a tensor can describe.
bool describe(PyObject* array, Input* input, SlimTensorInfo* info);
// After describe() has declined: None, which sends the caller the long way, where it learns what is wrong.
PyObject* long_way(void);
// A borrowed reference.
PyObject* numpy_dtype(int32_t code);
PyObject* tuple_of(const int64_t* values, int32_t count, int64_t factor);
// Takes the handle, also when it fails.
PyObject* make_array(const SlimResult* result);
void delete_tensor(AtenTensorHandle handle);
PyObject* use_numpy(PyObject* module, PyObject* args);
PyObject* run_arrays(PyObject* module, PyObject* const* args, Py_ssize_t count);

// From tensors.c.
int add_handles(PyObject* module);
