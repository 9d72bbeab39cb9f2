// CPython's stable ABI for 3.10, with the buffer protocol, which 3.10 has but which joined that ABI only in 3.11.
#pragma once

#include <Python.h>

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

// From arrays.c.
PyObject* use_numpy(PyObject* module, PyObject* args);
PyObject* array_of(PyObject* module, PyObject* address);
PyObject* run_arrays(PyObject* module, PyObject* const* args, Py_ssize_t count);
