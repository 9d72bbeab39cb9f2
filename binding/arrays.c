// The short way between NumPy arrays and a model. Through cffi, describing the arrays of a call takes longer than a
// small model runs. NumPy is used only through its Python types, so the build does not depend on it.
#include "python_api.h"

enum { kMostCodes = 64, kOnStack = 8 };

static PyObject *array_type, *owner_type, *code_of, *dtype_of, *dtype_name;
static PyObject* dtypes[kMostCodes];

// The base of a result: it owns the handle, and shows NumPy its bytes.
typedef struct {
  PyObject base;
  AtenTensorHandle handle;
  void* data;
  Py_ssize_t nbytes;
  int read_only;
} Owner;

static int show_bytes(PyObject* self, Buffer* view, int flags) {
  const Owner* owner = (Owner*)self;
  return fill_buffer(view, self, owner->data, owner->nbytes, owner->read_only, flags);
}

// A release can run Python code, which must not find an exception on its way.
void delete_tensor(AtenTensorHandle handle) {
  PyObject* pending[3];
  PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
  slim_tensor_delete(handle);
  PyErr_Restore(pending[0], pending[1], pending[2]);
}

static void delete_owner(PyObject* self) {
  PyObject* type = (PyObject*)Py_TYPE(self);
  delete_tensor(((Owner*)self)->handle);
  PyObject_Free(self);
  Py_DECREF(type);
}

PyObject* use_numpy(PyObject* module, PyObject* args) {
  (void)module;
  static PyType_Slot slots[] = {{Py_bf_getbuffer, (void*)show_bytes}, {Py_tp_dealloc, (void*)delete_owner}, {0, NULL}};
  static PyType_Spec spec = {"slimtensor._glue.Owner", sizeof(Owner), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  owner_type = PyType_FromSpec(&spec);
  dtype_name = owner_type != NULL ? PyUnicode_InternFromString("dtype") : NULL;
  if (dtype_name == NULL || !PyArg_ParseTuple(args, "OOO", &array_type, &code_of, &dtype_of)) {
    return NULL;
  }
  Py_INCREF(args);  // which keeps the three
  return Py_NewRef(Py_None);
}

PyObject* tuple_of(const int64_t* values, int32_t count, int64_t factor) {
  PyObject* tuple = PyTuple_New(count);
  for (int32_t i = 0; tuple != NULL && i < count; ++i) {
    const uint64_t scaled = (uint64_t)values[i] * factor;  // the stride of a size of 1 may be anything
    PyObject* item = PyLong_FromLongLong((long long)scaled);
    if (item == NULL || PyTuple_SetItem(tuple, i, item) < 0) {
      Py_CLEAR(tuple);
    }
  }
  return tuple;
}

PyObject* numpy_dtype(int32_t code) {
  if (dtypes[code] == NULL) {
    dtypes[code] = PyObject_CallFunction(dtype_of, "i", code);
  }
  return dtypes[code];
}

PyObject* make_array(const SlimResult* result) {
  const SlimTensorInfo* info = &result->info;
  Owner* owner = PyObject_New(Owner, (PyTypeObject*)owner_type);
  if (owner == NULL) {
    delete_tensor(result->handle);
    return NULL;
  }
  owner->handle = result->handle;
  owner->data = info->data != NULL ? info->data : owner;
  owner->read_only = info->read_only;
  owner->nbytes = info->data != NULL ? info->item_size : 0;
  for (int32_t d = 0; info->data != NULL && d < info->dim; ++d) {
    owner->nbytes += (info->sizes[d] - 1) * info->strides[d] * info->item_size;
  }
  PyObject* shape = numpy_dtype(info->dtype) != NULL ? tuple_of(info->sizes, info->dim, 1) : NULL;
  PyObject* strides =
      shape != NULL ? tuple_of(info->strides, info->dim, info->data != NULL ? info->item_size : 0) : NULL;
  PyObject* zero = strides != NULL ? PyLong_FromLong(0) : NULL;
  PyObject* array =
      zero != NULL ? PyObject_CallFunctionObjArgs(array_type, shape, dtypes[info->dtype], owner, zero, strides, NULL)
                   : NULL;
  Py_XDECREF(zero);
  Py_XDECREF(strides);
  Py_XDECREF(shape);
  Py_DECREF(owner);
  return array;
}

bool describe(PyObject* array, Input* input, SlimTensorInfo* info) {
  if (array == NULL || (PyObject*)Py_TYPE(array) != array_type) {
    return false;
  }
  PyObject* dtype = PyObject_GetAttr(array, dtype_name);
  PyObject* code = dtype != NULL ? PyObject_CallFunctionObjArgs(code_of, dtype, NULL) : NULL;
  const bool known = code != NULL;
  *info = (SlimTensorInfo){.dtype = known ? (int32_t)PyLong_AsLong(code) : 0, .strides = input->strides};
  Py_XDECREF(code);
  Py_XDECREF(dtype);
  Buffer* view = &input->view;
  if (!known || get_buffer(array, view, kBufferWithStrides) < 0) {
    return false;
  }
  bool plain = view->rank <= kMostPlainRank;
  for (int d = 0; plain && d < view->rank; ++d) {
    plain = view->strides[d] >= 0 && view->strides[d] % view->item_size == 0;
    input->strides[d] = view->strides[d] / view->item_size;
  }
  if (!plain) {
    release_buffer(view);
    return false;
  }
  info->data = view->data;
  info->sizes = view->shape;
  info->dim = view->rank;
  info->read_only = view->read_only;
  return true;
}

PyObject* long_way(void) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) {
    return NULL;
  }
  PyErr_Clear();
  return Py_NewRef(Py_None);
}

static PyObject* list_of(const SlimResult* results, Py_ssize_t count) {
  PyObject* list = PyList_New(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (list == NULL) {
      delete_tensor(results[i].handle);
      continue;
    }
    PyObject* item = results[i].handle != NULL ? make_array(&results[i]) : Py_NewRef(Py_None);
    if (item == NULL || PyList_SetItem(list, i, item) < 0) {
      Py_CLEAR(list);
    }
  }
  return list;
}

static PyObject* run_with(SlimModel* model, PyObject* arrays, Py_ssize_t count, Py_ssize_t outputs, Input* inputs,
                          SlimTensorInfo* infos, SlimResult* results) {
  Py_ssize_t held = 0;
  while (held < count && describe(PyTuple_GetItem(arrays, held), &inputs[held], &infos[held])) {
    ++held;
  }
  PyObject* answer = NULL;
  if (held == count) {
    PyThreadState* state = PyEval_SaveThread();
    const AOTITorchError status = slim_model_run_arrays(model, infos, count, results, outputs);
    PyEval_RestoreThread(state);
    answer = status == AOTI_TORCH_SUCCESS ? list_of(results, outputs) : PyLong_FromLong(status);
  } else {
    answer = long_way();
  }
  while (held > 0) {
    release_buffer(&inputs[--held].view);
  }
  return answer;
}

PyObject* run_arrays(PyObject* module, PyObject* const* args, Py_ssize_t argument_count) {
  (void)module;
  if (argument_count != 3) {
    PyErr_SetString(PyExc_TypeError, "expected a model, its number of outputs, and the arrays");
    return NULL;
  }
  SlimModel* model = PyLong_AsVoidPtr(args[0]);
  const Py_ssize_t outputs = PyLong_AsSsize_t(args[1]);
  PyObject* arrays = PyErr_Occurred() ? NULL : PySequence_Tuple(args[2]);
  if (arrays == NULL) {
    return NULL;
  }
  const Py_ssize_t count = PyTuple_Size(arrays);
  PyObject* answer = NULL;
  if (count <= kOnStack && outputs <= kOnStack) {
    Input inputs[kOnStack];
    SlimTensorInfo infos[kOnStack];
    SlimResult results[kOnStack];
    answer = run_with(model, arrays, count, outputs, inputs, infos, results);
  } else {
    Input* inputs = PyMem_Calloc(count, sizeof(Input));
    SlimTensorInfo* infos = PyMem_Calloc(count, sizeof(SlimTensorInfo));
    SlimResult* results = PyMem_Calloc(outputs, sizeof(SlimResult));
    const bool allocated = inputs != NULL && infos != NULL && results != NULL;
    answer = allocated ? run_with(model, arrays, count, outputs, inputs, infos, results) : PyErr_NoMemory();
    PyMem_Free(inputs);
    PyMem_Free(infos);
    PyMem_Free(results);
  }
  Py_DECREF(arrays);
  return answer;
}
