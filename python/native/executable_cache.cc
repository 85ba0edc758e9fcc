// The cache of executables, under Python's own keys.
#include "dnn/compiler/program/executable_cache.h"

#include "python/native/bindings.h"

namespace sednn::python {
namespace {

// All of it runs with the GIL, but `make` may release that.
class Cache {
 public:
  explicit Cache(size_t capacity) : entries_(capacity) {}

  nb::object Find(nb::handle key) {
    PyObject* const name = PyDict_GetItemWithError(names_.ptr(), key.ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    const auto entry =
        name == nullptr
            ? std::nullopt
            : entries_.Find(nb::cast<std::string>(nb::handle(name)));
    return entry ? (*entry)->value : nb::none();
  }

  nb::object Get(nb::handle key, const nb::callable& make) {
    if (nb::object known = Find(key); !known.is_none()) return known;
    nb::object made = make();
    // Another thread may have been first.
    if (nb::object known = Find(key); !known.is_none()) return known;
    const std::string name = std::to_string(++count_);
    names_[key] = name;
    const auto evicted = entries_.Insert(
        name, std::make_shared<Entry>(Entry{nb::borrow(key), made}));
    if (evicted) names_.attr("pop")((*evicted)->key, nb::none());
    return made;
  }

  size_t size() const { return entries_.size(); }

  // For the garbage collector, since an entry may refer to the cache's owner.
  static int Traverse(PyObject* self, visitproc visit, void* argument) {
    int result = visit(reinterpret_cast<PyObject*>(Py_TYPE(self)), argument);
    if (!nb::inst_ready(self)) return result;
    const auto show = [&](nb::handle object) {
      if (result == 0) result = visit(object.ptr(), argument);
    };
    const Cache& cache = *nb::inst_ptr<Cache>(self);
    show(cache.names_);
    cache.entries_.ForEach([&](const std::shared_ptr<Entry>& entry) {
      show(entry->key);
      show(entry->value);
    });
    return result;
  }

 private:
  struct Entry {
    nb::object key;
    nb::object value;
  };

  nb::dict names_;  // From Python's keys to those of `entries_`.
  ExecutableCache<std::shared_ptr<Entry>> entries_;
  int64_t count_ = 0;
};

}  // namespace

void DefineExecutableCache(nb::module_& module) {
  static PyType_Slot slots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(Cache::Traverse)}, {0, nullptr}};
  nb::class_<Cache>(
      module, "ExecutableCache", nb::type_slots(slots),
      "Keeps the executables, or their holders, that were used last.")
      .def(nb::init<size_t>(), "capacity"_a)
      .def("find", &Cache::Find, "key"_a.none(),
           nb::sig("def find(self, key: object) -> typing.Any"),
           "The entry, or None.")
      .def("get", &Cache::Get, "key"_a.none(), "make"_a,
           nb::sig(
               "def get(self, key: object, make: collections.abc.Callable[[], "
               "typing.Any]) -> typing.Any"),
           "The entry, which `make` gives if there is none.")
      .def("__len__", &Cache::size);
}

}  // namespace sednn::python
