// slimtensor._glue: the parts of CPython's API that cffi cannot reach: the buffer protocol, and references that native
// threads drop. Addresses cross as Python integers.
#include "python_api.h"

static int export_buffer(PyObject* self, Buffer* view, int flags) {
  PyObject* array = PyObject_CallMethod(self, "_buffer", NULL);
  if (array == NULL) {
    return -1;
  }
  const int status = get_buffer(array, view, flags);
  Py_DECREF(array);
  return status;
}

// Once the interpreter is ending, taking its lock would end the thread, so the object is left.
void release_object(void* object) {
  if (Py_IsInitialized()) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject*)object);
    PyGILState_Release(state);
  }
}

static PyObject* retain(PyObject* module, PyObject* object) {
  (void)module;
  PyObject* address = PyLong_FromVoidPtr(object);
  if (address != NULL) {
    Py_INCREF(object);
  }
  return address;
}

static PyObject* retained(PyObject* module, PyObject* address) {
  (void)module;
  PyObject* object = PyLong_AsVoidPtr(address);
  Py_XINCREF(object);
  return object;
}

static PyMethodDef methods[] = {{"retain", retain, METH_O, NULL},
                                {"retained", retained, METH_O, NULL},
                                {"use_numpy", use_numpy, METH_VARARGS, NULL},
                                {"run_arrays", (PyCFunction)(void*)run_arrays, METH_FASTCALL, NULL},
                                {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "slimtensor._glue", .m_methods = methods};
static PyType_Slot exporter_slots[] = {{Py_bf_getbuffer, (void*)export_buffer}, {0, NULL}};
static PyType_Spec exporter = {"slimtensor._glue.BufferExporter", sizeof(PyObject), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, exporter_slots};

PyMODINIT_FUNC PyInit__glue(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module != NULL && (PyModule_AddObject(module, "BufferExporter", PyType_FromSpec(&exporter)) < 0 ||
                         PyModule_AddObject(module, "RELEASE", PyLong_FromVoidPtr((void*)release_object)) < 0 ||
                         add_handles(module) < 0)) {
    Py_CLEAR(module);
  }
  return module;
}
