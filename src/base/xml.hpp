// XML as messages have it: in UTF-8, with no document type, and so with no entities. Nothing here reads a
// file or the network.
#pragma once

#include <memory>

#include "base/text.hpp"

struct _xmlDoc;   // NOLINT(bugprone-reserved-identifier)
struct _xmlNode;  // NOLINT(bugprone-reserved-identifier)

namespace syncline {

bool looks_like_xml(std::string_view text);

// Throws unless the text is well-formed and within the limits. It builds no tree.
void check_xml(std::string_view text);

std::string escape_xml(std::string_view text);

// An element, or none. Names are compared without their prefix.
class XmlElement {
 public:
  explicit XmlElement(_xmlNode* node) : node_(node) {}
  explicit operator bool() const { return node_ != nullptr; }

  std::string name() const;
  std::string space() const;
  std::string text() const;
  std::string attribute(const char* name) const;
  // The first of that name; with an empty one, the first of all.
  XmlElement child(std::string_view name = {}) const;
  XmlElement next() const;
  // As a document of its own, with the namespaces that it uses.
  std::string serialized() const;

 private:
  _xmlNode* node_;
};

class XmlDocument {
 public:
  explicit XmlDocument(std::string_view text);
  XmlElement root() const;
  _xmlDoc* get() const { return document_.get(); }

 private:
  std::shared_ptr<_xmlDoc> document_;
};

// While one of these lasts, libxml2 loads nothing and prints nothing. Its settings are the process's, and
// PostgreSQL has its own use for them.
class XmlScope {
 public:
  XmlScope();
  ~XmlScope();
  XmlScope(const XmlScope&) = delete;
  XmlScope& operator=(const XmlScope&) = delete;

  static void collect(void* scope, const char* format, ...) noexcept __attribute__((format(printf, 2, 3)));
  // The start of what it had to say, on one line.
  std::string complaints() const;

 private:
  struct Saved;
  std::unique_ptr<Saved> saved_;
  std::string complaints_;
};

// These two compile their document once, and throw if it is no schema or stylesheet.
class XmlSchema {
 public:
  explicit XmlSchema(std::string_view text);
  void validate(std::string_view text) const;

 private:
  XmlDocument source_;
  std::shared_ptr<void> schema_;
};

class Stylesheet {
 public:
  explicit Stylesheet(std::string_view text);
  // A step takes about 80 ns.
  std::string apply(std::string_view text, unsigned long most_steps = 25'000'000) const;

 private:
  std::shared_ptr<void> stylesheet_;
};

}  // namespace syncline
