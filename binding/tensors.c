// Handle: the owner of an AtenTensorHandle, with the operations of a Tensor that cost less than a call through cffi.
#include "python_api.h"

enum { kMostRank = 64 };

// A libtorch that is global in the process defines the same shims, so these are looked up in our library alone.
#define OWN_SHIMS(X) \
  X(clone)           \
  X(copy_) X(empty_strided) X(empty_strided_pinned) X(item_bool) X(item_float64) X(item_int64) X(item_uint64) X(zero_)
#define X(name) static __typeof__(aoti_torch_##name)* own_##name;
OWN_SHIMS(X)
#undef X

// For a call that may copy much, wait for a GPU, or ask other libraries for their stream.
#define WITHOUT_LOCK(call)                            \
  ({                                                  \
    PyThreadState* const state = PyEval_SaveThread(); \
    const AOTITorchError status = call;               \
    PyEval_RestoreThread(state);                      \
    status;                                           \
  })

typedef struct {
  PyObject base;
  AtenTensorHandle handle;
} Handle;

typedef struct {
  int64_t count, at[kMostRank];
} Integers;

static PyObject *handle_type, *check_status, *input_error;

static AtenTensorHandle handle_of(PyObject* self) { return ((Handle*)self)->handle; }

// Sets the exception that a status stands for.
static bool succeeded(AOTITorchError status) {
  if (status != AOTI_TORCH_SUCCESS) {
    Py_XDECREF(PyObject_CallFunction(check_status, "i", status));
  }
  return status == AOTI_TORCH_SUCCESS;
}

static bool inspect(PyObject* self, SlimTensorInfo* info) { return succeeded(slim_tensor_info(handle_of(self), info)); }

// Takes the handle, also when it fails.
static PyObject* own(AtenTensorHandle handle) {
  Handle* made = PyObject_New(Handle, (PyTypeObject*)handle_type);
  if (made == NULL) {
    delete_tensor(handle);
    return NULL;
  }
  made->handle = handle;
  return (PyObject*)made;
}

static PyObject* made_by(AOTITorchError status, const AtenTensorHandle* result) {
  return succeeded(status) ? own(*result) : NULL;
}

static void delete_handle(PyObject* self) {
  PyObject* type = (PyObject*)Py_TYPE(self);
  delete_tensor(handle_of(self));
  PyObject_Free(self);
  Py_DECREF(type);
}

// ---- Arguments

static bool refuse_as(PyObject* kind, const char* format, const char* what, PyObject* value) {
  if (PyErr_ExceptionMatches(kind)) {
    PyErr_Clear();
    PyErr_Format(input_error, format, what, value);
  }
  return false;
}

// One integer, or several.
static bool read_integers(PyObject* values, const char* what, Integers* read) {
  PyObject* items = PyLong_Check(values) ? NULL : PySequence_Tuple(values);
  if (items == NULL && (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_TypeError))) {
    PyErr_Clear();
    items = PyTuple_Pack(1, values);
  }
  if (items == NULL) {
    return false;
  }
  read->count = PyTuple_Size(items);
  bool whole = read->count <= kMostRank;
  if (!whole) {
    PyErr_Format(input_error, "there are %d %s, and a tensor has at most %d", (int)read->count, what, kMostRank);
  }
  for (int64_t i = 0; whole && i < read->count; ++i) {
    read->at[i] = PyLong_AsLongLong(PyTuple_GetItem(items, i));
    whole = read->at[i] != -1 || !PyErr_Occurred();
  }
  Py_DECREF(items);
  return whole || refuse_as(PyExc_TypeError, "%s must be integers, got %R", what, values) ||
         refuse_as(PyExc_OverflowError, "%s %R overflow 64 bits", what, values);
}

// No stride means contiguous.
static bool read_layout(PyObject* shape, PyObject* stride, Integers* sizes, Integers* strides) {
  if (!read_integers(shape, "sizes", sizes) || (stride != Py_None && !read_integers(stride, "strides", strides))) {
    return false;
  }
  if (stride != Py_None && strides->count != sizes->count) {
    PyErr_Format(input_error, "sizes %R and strides %R differ in length", shape, stride);
    return false;
  }
  for (int64_t d = sizes->count, step = 1; stride == Py_None && d-- > 0;) {
    strides->at[d] = step;
    if (d > 0 && __builtin_mul_overflow(step, sizes->at[d] > 1 ? sizes->at[d] : 1, &step)) {
      PyErr_Format(input_error, "the strides of sizes %R overflow 64 bits", shape);
      return false;
    }
  }
  return true;
}

// ---- Properties

#define PROPERTY(name, value)                                 \
  static PyObject* get_##name(PyObject* self, void* unused) { \
    (void)unused;                                             \
    SlimTensorInfo info;                                      \
    return inspect(self, &info) ? (value) : NULL;             \
  }
PROPERTY(shape, tuple_of(info.sizes, info.dim, 1))
PROPERTY(stride, tuple_of(info.strides, info.dim, 1))
PROPERTY(ndim, PyLong_FromLong(info.dim))
PROPERTY(code, PyLong_FromLong(info.dtype))
PROPERTY(dtype, Py_XNewRef(numpy_dtype(info.dtype)))
PROPERTY(gpu, info.device_type == 0 ? Py_NewRef(Py_None) : PyLong_FromLong(info.device_index))
PROPERTY(storage_offset, PyLong_FromLongLong(info.storage_offset))
PROPERTY(data, PyLong_FromVoidPtr(info.data))
PROPERTY(owns_data, PyBool_FromLong(info.owns_data))
PROPERTY(read_only, PyBool_FromLong(info.read_only))
#undef PROPERTY

static PyObject* get_address(PyObject* self, void* unused) {
  (void)unused;
  return PyLong_FromVoidPtr(handle_of(self));
}

// ---- Views

// The view that the parts of an index have selected so far, and the dimension that comes next.
typedef struct {
  const SlimTensorInfo* of;
  int32_t dim;
  uint64_t offset;  // it may wrap, as the stride of a size of 1 may be anything; the view is checked at the end
  int64_t rank, sizes[2 * kMostRank], strides[2 * kMostRank];
} Selection;

static void keep(Selection* view, int64_t size, uint64_t stride) {
  view->sizes[view->rank] = size;
  view->strides[view->rank++] = (int64_t)stride;
}

static void keep_whole(Selection* view, Py_ssize_t count) {
  for (; count > 0; --count, ++view->dim) {
    keep(view, view->of->sizes[view->dim], view->of->strides[view->dim]);
  }
}

static bool select_slice(Selection* view, PyObject* slice, int64_t size, uint64_t stride) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(slice, &start, &stop, &step) < 0 && !PyErr_ExceptionMatches(PyExc_ValueError)) {
    return refuse_as(PyExc_TypeError, "the %s of a slice must be integers, got %R", "bounds and step", slice);
  }
  if (step < 1) {
    PyErr_Clear();
    PyErr_Format(input_error, "the step of a slice must be positive, got %zd", step);
    return false;
  }
  const Py_ssize_t length = PySlice_AdjustIndices(size, &start, &stop, step);
  keep(view, length, length > 1 ? stride * step : stride);
  view->offset += start * stride;
  return true;
}

static bool select_position(Selection* view, PyObject* index, int64_t size, uint64_t stride) {
  const Py_ssize_t position = PyBool_Check(index) ? -1 : PyNumber_AsSsize_t(index, NULL);
  if (PyBool_Check(index) || (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_TypeError))) {
    PyErr_Clear();
    PyErr_Format(input_error, "an index must be an integer, a slice, None or ..., got %R", Py_TYPE(index));
  } else if (!PyErr_Occurred() && (position < -size || position >= size)) {
    PyErr_Format(PyExc_IndexError, "index %S is out of range for dimension %d of size %zd", index, view->dim, size);
  }
  view->offset += (uint64_t)(position < 0 ? position + size : position) * stride;
  return !PyErr_Occurred();
}

static bool select_parts(Selection* view, PyObject* parts) {
  const SlimTensorInfo* of = view->of;
  const Py_ssize_t count = PyTuple_Size(parts);
  Py_ssize_t unnamed = of->dim;
  Py_ssize_t gaps = 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* part = PyTuple_GetItem(parts, i);
    gaps += part == Py_Ellipsis;
    unnamed -= part != Py_Ellipsis && part != Py_None;
  }
  if (unnamed < 0 || gaps > 1 || count + unnamed > (Py_ssize_t)2 * kMostRank) {
    PyErr_Format(PyExc_IndexError, "too many indices for a tensor of %d dimensions", of->dim);
    return false;
  }
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* part = PyTuple_GetItem(parts, i);
    const int64_t size = view->dim < of->dim ? of->sizes[view->dim] : 1;
    const uint64_t stride = view->dim < of->dim ? of->strides[view->dim] : 1;
    if (part == Py_Ellipsis) {
      keep_whole(view, unnamed);
    } else if (part == Py_None) {
      keep(view, 1, size * stride);
    } else if ((PySlice_Check(part) ? select_slice : select_position)(view, part, size, stride)) {
      ++view->dim;
    } else {
      return false;
    }
  }
  keep_whole(view, of->dim - view->dim);
  return true;
}

static PyObject* select_view(PyObject* self, PyObject* index) {
  SlimTensorInfo info;
  PyObject* parts = !inspect(self, &info) ? NULL : PyTuple_Check(index) ? Py_NewRef(index) : PyTuple_Pack(1, index);
  if (parts == NULL) {
    return NULL;
  }
  Selection view;
  view.of = &info;
  view.offset = info.storage_offset;
  view.rank = view.dim = 0;
  const bool selected = select_parts(&view, parts);
  Py_DECREF(parts);
  AtenTensorHandle result = NULL;
  return selected ? made_by(slim_tensor_as_strided(handle_of(self), view.rank, view.sizes, view.strides,
                                                   (int64_t)view.offset, &result),
                            &result)
                  : NULL;
}

static PyObject* as_strided(PyObject* self, PyObject* args) {
  PyObject *shape = NULL, *stride = NULL, *start = NULL;  // NOLINT(readability-isolate-declaration)
  int relative = 0;
  SlimTensorInfo info;
  Integers sizes, strides, offset;  // NOLINT(readability-isolate-declaration)
  if (!PyArg_ParseTuple(args, "OOO!p", &shape, &stride, &PyTuple_Type, &start, &relative) || !inspect(self, &info) ||
      !read_layout(shape, stride, &sizes, &strides) || !read_integers(start, "offsets", &offset)) {
    return NULL;
  }
  int64_t from = offset.count > 0 ? offset.at[0] : 0;
  if (relative && __builtin_add_overflow(from, info.storage_offset, &from)) {
    return PyErr_Format(input_error, "offsets %R overflow 64 bits", start);
  }
  AtenTensorHandle result = NULL;
  return made_by(slim_tensor_as_strided(handle_of(self), sizes.count, sizes.at, strides.at, from, &result), &result);
}

static PyObject* permute(PyObject* self, PyObject* dims) {
  Integers order;
  AtenTensorHandle result = NULL;
  return read_integers(dims, "dimensions", &order)
             ? made_by(slim_tensor_permute(handle_of(self), order.count, order.at, &result), &result)
             : NULL;
}

// ---- Copies

static PyObject* reshape(PyObject* self, PyObject* shape) {
  Integers sizes;
  AtenTensorHandle result = NULL;
  return read_integers(shape, "sizes", &sizes)
             ? made_by(WITHOUT_LOCK(slim_tensor_reshape(handle_of(self), sizes.count, sizes.at, &result)), &result)
             : NULL;
}

static PyObject* clone_tensor(PyObject* self, PyObject* unused) {
  (void)unused;
  AtenTensorHandle result = NULL;
  return made_by(WITHOUT_LOCK(own_clone(handle_of(self), &result)), &result);
}

static PyObject* contiguous(PyObject* self, PyObject* unused) {
  (void)unused;
  AtenTensorHandle result = NULL;
  return made_by(WITHOUT_LOCK(slim_tensor_contiguous(handle_of(self), &result)), &result);
}

static PyObject* convert(PyObject* self, PyObject* args) {
  int dtype = 0;
  int device[2] = {0};
  AtenTensorHandle result = NULL;
  return PyArg_ParseTuple(args, "i(ii)", &dtype, &device[0], &device[1])
             ? made_by(WITHOUT_LOCK(slim_tensor_to(handle_of(self), dtype, device[0], device[1], &result)), &result)
             : NULL;
}

static PyObject* copy_from(PyObject* self, PyObject* args) {
  PyObject* source = NULL;
  int non_blocking = 0;
  return PyArg_ParseTuple(args, "O!p", handle_type, &source, &non_blocking) &&
                 succeeded(WITHOUT_LOCK(own_copy_(handle_of(self), handle_of(source), non_blocking)))
             ? Py_NewRef(Py_None)
             : NULL;
}

static PyObject* fill(PyObject* self, PyObject* args) {
  PyObject* element = NULL;
  return PyArg_ParseTuple(args, "O!", handle_type, &element) &&
                 succeeded(WITHOUT_LOCK(slim_tensor_fill(handle_of(self), handle_of(element))))
             ? Py_NewRef(Py_None)
             : NULL;
}

static PyObject* zero(PyObject* self, PyObject* unused) {
  (void)unused;
  return succeeded(WITHOUT_LOCK(own_zero_(handle_of(self)))) ? Py_NewRef(Py_None) : NULL;
}

static PyObject* item(PyObject* self, PyObject* kind) {
#define ITEM(name, type, to_python)                                                                \
  {                                                                                                \
    type value = 0;                                                                                \
    return succeeded(WITHOUT_LOCK(own_##name(handle_of(self), &value))) ? to_python(value) : NULL; \
  }
  switch (PyUnicode_ReadChar(kind, 0)) {
    case 'b':
      ITEM(item_bool, bool, PyBool_FromLong)
    case 'i':
      ITEM(item_int64, int64_t, PyLong_FromLongLong)
    case 'u':
      ITEM(item_uint64, uint64_t, PyLong_FromUnsignedLongLong)
    default:
      ITEM(item_float64, double, PyFloat_FromDouble)
  }
#undef ITEM
}

static PyObject* to_array(PyObject* self, PyObject* unused) {
  (void)unused;
  SlimResult result = {0};
  if (!inspect(self, &result.info) ||
      !succeeded(WITHOUT_LOCK(slim_tensor_to(handle_of(self), result.info.dtype, 0, -1, &result.handle)))) {
    return NULL;
  }
  slim_tensor_info(result.handle, &result.info);
  return make_array(&result);
}

// ---- DLPack

// Indexed by whether the capsule is of the versioned kind.
static const char* const kFresh[] = {"dltensor", "dltensor_versioned"};
static const char* const kUsed[] = {"used_dltensor", "used_dltensor_versioned"};

static void delete_unused_capsule(PyObject* capsule) {
  for (int versioned = 0; versioned < 2; ++versioned) {
    if (PyCapsule_IsValid(capsule, kFresh[versioned])) {
      PyObject* pending[3];
      PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
      slim_dlpack_delete(PyCapsule_GetPointer(capsule, kFresh[versioned]), versioned);
      PyErr_Restore(pending[0], pending[1], pending[2]);
    }
  }
}

static PyObject* to_capsule(PyObject* self, PyObject* args) {
  int versioned = 0;
  int copied = 0;
  void* managed = NULL;
  if (!PyArg_ParseTuple(args, "pp", &versioned, &copied) ||
      !succeeded(slim_tensor_to_dlpack(handle_of(self), versioned, copied, &managed))) {
    return NULL;
  }
  PyObject* capsule = PyCapsule_New(managed, kFresh[versioned], delete_unused_capsule);
  if (capsule == NULL) {
    slim_dlpack_delete(managed, versioned);
  }
  return capsule;
}

static PyObject* from_capsule(PyObject* module, PyObject* capsule) {
  (void)module;
  for (int versioned = 0; versioned < 2; ++versioned) {
    if (PyCapsule_IsValid(capsule, kFresh[versioned])) {
      void* managed = PyCapsule_GetPointer(capsule, kFresh[versioned]);
      PyCapsule_SetName(capsule, kUsed[versioned]);
      AtenTensorHandle result = NULL;
      return made_by(slim_tensor_from_dlpack(managed, versioned, &result), &result);
    }
  }
  return Py_NewRef(Py_None);
}

static PyObject* hand_over(PyObject* self, PyObject* address) {
  void* stream = PyLong_AsVoidPtr(address);
  return !PyErr_Occurred() && succeeded(WITHOUT_LOCK(slim_cuda_hand_over(handle_of(self), stream))) ? Py_NewRef(Py_None)
                                                                                                    : NULL;
}

// ---- Making one

static PyObject* own_address(PyObject* module, PyObject* address) {
  (void)module;
  AtenTensorHandle handle = PyLong_AsVoidPtr(address);
  return PyErr_Occurred() ? NULL : own(handle);
}

static PyObject* empty(PyObject* module, PyObject* args) {
  (void)module;
  PyObject *shape = NULL, *stride = NULL;  // NOLINT(readability-isolate-declaration)
  int dtype = 0;
  int device[2] = {0};
  int pinned = 0;
  Integers sizes, strides;  // NOLINT(readability-isolate-declaration)
  if (!PyArg_ParseTuple(args, "OOi(ii)p", &shape, &stride, &dtype, &device[0], &device[1], &pinned) ||
      !read_layout(shape, stride, &sizes, &strides)) {
    return NULL;
  }
  AtenTensorHandle result = NULL;
  return made_by(WITHOUT_LOCK((pinned ? own_empty_strided_pinned : own_empty_strided)(
                     sizes.count, sizes.at, strides.at, dtype, device[0], device[1], &result)),
                 &result);
}

static PyObject* wrap_with(const SlimTensorInfo* info, PyObject* owner) {
  AtenTensorHandle result = NULL;
  return made_by(slim_tensor_wrap(info, release_object, Py_NewRef(owner), &result), &result);
}

static PyObject* wrap(PyObject* module, PyObject* args) {
  (void)module;
  PyObject *shape = NULL, *stride = NULL, *owner = NULL;  // NOLINT(readability-isolate-declaration)
  unsigned long long address = 0;
  int read_only = 0;
  Integers sizes, strides;  // NOLINT(readability-isolate-declaration)
  SlimTensorInfo info = {.sizes = sizes.at, .strides = strides.at};
  if (!PyArg_ParseTuple(args, "KOOi(ii)Op", &address, &shape, &stride, &info.dtype, &info.device_type,
                        &info.device_index, &owner, &read_only) ||
      !read_layout(shape, stride, &sizes, &strides)) {
    return NULL;
  }
  info.data = (void*)address;  // NOLINT(performance-no-int-to-ptr)
  info.dim = (int32_t)sizes.count;
  info.read_only = read_only;
  return wrap_with(&info, owner);
}

static PyObject* wrap_plain_array(PyObject* module, PyObject* array) {
  (void)module;
  Input input;
  SlimTensorInfo info;
  if (!describe(array, &input, &info)) {
    return long_way();
  }
  PyObject* made = wrap_with(&info, array);
  release_buffer(&input.view);
  return made;
}

static PyObject* use_errors(PyObject* module, PyObject* args) {
  (void)module;
  if (!PyArg_ParseTuple(args, "OO", &check_status, &input_error)) {
    return NULL;
  }
  Py_INCREF(args);  // which keeps the two
  return Py_NewRef(Py_None);
}

int add_handles(PyObject* module) {
#define X(name) {#name, get_##name, NULL, NULL, NULL},
  static PyGetSetDef properties[] = {X(address) X(shape) X(stride) X(ndim) X(code) X(dtype) X(gpu) X(storage_offset)
                                         X(data) X(owns_data) X(read_only){0}};
#undef X
  static PyMethodDef methods[] = {{"select", select_view, METH_O, NULL},
                                  {"as_strided", as_strided, METH_VARARGS, NULL},
                                  {"permute", permute, METH_O, NULL},
                                  {"reshape", reshape, METH_O, NULL},
                                  {"clone", clone_tensor, METH_NOARGS, NULL},
                                  {"contiguous", contiguous, METH_NOARGS, NULL},
                                  {"to", convert, METH_VARARGS, NULL},
                                  {"copy", copy_from, METH_VARARGS, NULL},
                                  {"fill", fill, METH_VARARGS, NULL},
                                  {"zero", zero, METH_NOARGS, NULL},
                                  {"item", item, METH_O, NULL},
                                  {"capsule", to_capsule, METH_VARARGS, NULL},
                                  {"hand_over", hand_over, METH_O, NULL},
                                  {"array", to_array, METH_NOARGS, NULL},
                                  {0}};
  static PyMethodDef functions[] = {{"own", own_address, METH_O, NULL},
                                    {"empty", empty, METH_VARARGS, NULL},
                                    {"wrap", wrap, METH_VARARGS, NULL},
                                    {"wrap_plain_array", wrap_plain_array, METH_O, NULL},
                                    {"from_capsule", from_capsule, METH_O, NULL},
                                    {"use_errors", use_errors, METH_VARARGS, NULL},
                                    {0}};
  static PyType_Slot slots[] = {
      {Py_tp_getset, properties}, {Py_tp_methods, methods}, {Py_tp_dealloc, (void*)delete_handle}, {0, NULL}};
  static PyType_Spec spec = {"slimtensor._glue.Handle", sizeof(Handle), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  Dl_info found;
  dladdr((void*)&slim_last_error, &found);
  void* library = dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD);
#define X(name) own_##name = (__typeof__(own_##name))dlsym(library, "aoti_torch_" #name);
  OWN_SHIMS(X)
#undef X
  handle_type = PyType_FromSpec(&spec);
  return PyModule_AddObjectRef(module, "Handle", handle_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
