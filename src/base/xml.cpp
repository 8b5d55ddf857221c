#include "base/xml.hpp"

#include <libxml/parser.h>
#include <libxml/parserInternals.h>
#include <libxml/tree.h>

#include <array>
#include <cstdarg>

#include "base/error.hpp"

namespace syncline {
namespace {

constexpr int kMaxDepth = 128;
constexpr int kMaxAttributes = 1000;
constexpr size_t kMaxNodes = 2'000'000;
// HUGE lifts libxml2's limit of 10 MB on a text; the others that it lifts are made up for here.
constexpr int kOptions =
    XML_PARSE_NONET | XML_PARSE_IGNORE_ENC | XML_PARSE_HUGE | XML_PARSE_NOERROR | XML_PARSE_NOWARNING;

const xmlChar* xml_text(const char* text) { return reinterpret_cast<const xmlChar*>(text); }
std::string from_xml(const xmlChar* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

std::string take(xmlChar* text) {
  const std::unique_ptr<xmlChar, xmlFreeFunc> owned(text, xmlFree);
  return from_xml(text);
}

Error past_limit(const std::string& what) { return {sqlstate::kLimitExceeded, "the XML has " + what}; }

// libxml2 compares each attribute with all before it, and calls nothing of ours until it is done.
void limit_attributes(std::string_view text) {
  int attributes = -1;  // outside a tag
  char closing = 0;
  for (const char c : text) {
    if (c == '<') {
      attributes = 0;
      closing = 0;
    } else if (attributes < 0 || closing != 0) {
      if (c == closing) closing = 0;
    } else if (c == '"' || c == '\'') {
      closing = c;
    } else if (c == '>' || c == '!') {
      attributes = -1;
    } else if (c == '=' && ++attributes > kMaxAttributes) {
      throw past_limit("an element with over 1000 attributes");
    }
  }
}

struct Check {
  xmlParserCtxt* parser = nullptr;
  int depth = 0;
  size_t nodes = 0;
  std::vector<int> declared = std::vector<int>(kMaxDepth + 2);  // namespaces in force at each depth
  bool has_doctype = false;
  const char* excess = nullptr;

  void count(size_t more) {
    if ((nodes += more) > kMaxNodes) excess = "over two million nodes";
    if (excess != nullptr) xmlStopParser(parser);
  }

  void open(int namespaces, int attributes) {
    if (depth == kMaxDepth) excess = "elements nested over 128 deep";
    if (depth <= kMaxDepth) ++depth;
    declared[depth] = declared[depth - 1] + namespaces;
    if (declared[depth] > kMaxAttributes) excess = "over 1000 namespaces in force";
    count(1 + namespaces + attributes);
  }
};

}  // namespace

bool looks_like_xml(std::string_view text) { return trim(text).starts_with('<'); }

void check_xml(std::string_view text) {
  text = trim(text);
  limit_attributes(text);
  const XmlScope scope;
  const std::unique_ptr<xmlParserCtxt, decltype(&xmlFreeParserCtxt)> parser(xmlNewParserCtxt(),
                                                                            xmlFreeParserCtxt);
  if (!parser) throw std::bad_alloc();
  Check check{parser.get()};
  parser->_private = &check;
  static constexpr auto kOf = [](void* context) -> Check& {
    return *static_cast<Check*>(static_cast<xmlParserCtxt*>(context)->_private);
  };
  xmlSAXHandler& events = *parser->sax = {};
  events.initialized = XML_SAX2_MAGIC;
  events.startElementNs = [](void* context, const xmlChar*, const xmlChar*, const xmlChar*, int namespaces,
                             const xmlChar**, int attributes, int,
                             const xmlChar**) { kOf(context).open(namespaces, attributes); };
  events.endElementNs = [](void* context, const xmlChar*, const xmlChar*, const xmlChar*) {
    --kOf(context).depth;
  };
  events.comment = [](void* context, const xmlChar*) { kOf(context).count(1); };
  events.processingInstruction = [](void* context, const xmlChar*, const xmlChar*) { kOf(context).count(1); };
  events.internalSubset = [](void* context, const xmlChar*, const xmlChar*, const xmlChar*) {
    kOf(context).has_doctype = true;
    xmlStopParser(kOf(context).parser);
  };
  // Or it would go on to the end, and describe every further fault.
  events.serror = [](void* context, auto* error) {
    if (error->level >= XML_ERR_ERROR) static_cast<xmlParserCtxt*>(context)->wellFormed = 0;
    if (error->level >= XML_ERR_ERROR) xmlStopParser(kOf(context).parser);
  };
  xmlFreeDoc(xmlCtxtReadMemory(parser.get(), text.data(), static_cast<int>(text.size()), nullptr, "UTF-8",
                               kOptions));
  if (check.excess != nullptr) throw past_limit(check.excess);
  if (check.has_doctype)
    throw Error("2200M", "the XML has a DOCTYPE, which could define entities", "Send it without one.");
  if (parser->wellFormed != 0 && !text.empty()) return;
  const xmlError* error = xmlCtxtGetLastError(parser.get());
  throw Error("2200M", error == nullptr || error->message == nullptr
                           ? "the XML is empty"
                           : "the XML is malformed at line " + std::to_string(error->line) + ": " +
                                 shorten(trim(error->message), 200));
}

std::string escape_xml(std::string_view text) {
  return take(xmlEncodeSpecialChars(nullptr, xml_text(std::string(text).c_str())));
}

std::string XmlElement::name() const { return node_ == nullptr ? "" : from_xml(node_->name); }

std::string XmlElement::space() const {
  return node_ == nullptr || node_->ns == nullptr ? "" : from_xml(node_->ns->href);
}

std::string XmlElement::text() const { return node_ == nullptr ? "" : take(xmlNodeGetContent(node_)); }

std::string XmlElement::attribute(const char* name) const {
  return node_ == nullptr ? "" : take(xmlGetProp(node_, xml_text(name)));
}

XmlElement XmlElement::child(std::string_view name) const {
  XmlElement found(xmlFirstElementChild(node_));
  while (found && !name.empty() && found.name() != name) found = found.next();
  return found;
}

XmlElement XmlElement::next() const { return XmlElement(xmlNextElementSibling(node_)); }

std::string XmlElement::serialized() const {
  if (node_ == nullptr) return {};
  const std::unique_ptr<xmlDoc, decltype(&xmlFreeDoc)> document(xmlNewDoc(nullptr), xmlFreeDoc);
  const std::unique_ptr<xmlBuffer, decltype(&xmlBufferFree)> buffer(xmlBufferCreate(), xmlBufferFree);
  xmlNode* copy = document && buffer ? xmlDocCopyNode(node_, document.get(), 1) : nullptr;
  if (copy == nullptr) throw std::bad_alloc();
  xmlDocSetRootElement(document.get(), copy);
  // A value such as xsi:type="xsd:int" may use a prefix that no name does.
  for (const xmlNode* outer = node_->parent; outer != nullptr && outer->type == XML_ELEMENT_NODE;
       outer = outer->parent)
    for (const xmlNs* space = outer->nsDef; space != nullptr; space = space->next)
      if (from_xml(space->href).find("/soap") == std::string::npos && space->prefix != nullptr)
        xmlNewNs(copy, space->href, space->prefix);
  xmlNodeDump(buffer.get(), document.get(), copy, 0, 0);
  return from_xml(xmlBufferContent(buffer.get()));
}

XmlDocument::XmlDocument(std::string_view text) {
  check_xml(text);
  text = trim(text);
  const XmlScope scope;
  document_.reset(xmlReadMemory(text.data(), static_cast<int>(text.size()), nullptr, "UTF-8",
                                kOptions | XML_PARSE_NOCDATA),
                  xmlFreeDoc);
  if (!document_) throw std::bad_alloc();
}

XmlElement XmlDocument::root() const { return XmlElement(xmlDocGetRootElement(get())); }

struct XmlScope::Saved {
  xmlGenericErrorFunc generic = xmlGenericError;
  void* generic_context = xmlGenericErrorContext;
  xmlStructuredErrorFunc structured = xmlStructuredError;
  void* structured_context = xmlStructuredErrorContext;
  xmlParserInputBufferCreateFilenameFunc open = xmlParserInputBufferCreateFilenameDefault(
      [](const char*, xmlCharEncoding) -> xmlParserInputBufferPtr { return nullptr; });
};

XmlScope::XmlScope() : saved_((xmlInitParser(), std::make_unique<Saved>())) {
  xmlSetGenericErrorFunc(this, collect);
  xmlSetStructuredErrorFunc(this, [](void* scope, auto* error) {
    collect(scope, "%s", error->message == nullptr ? "" : error->message);
  });
}

XmlScope::~XmlScope() {
  xmlSetGenericErrorFunc(saved_->generic_context, saved_->generic);
  xmlSetStructuredErrorFunc(saved_->structured_context, saved_->structured);
  xmlParserInputBufferCreateFilenameDefault(saved_->open);
}

void XmlScope::collect(void* scope, const char* format,
                       ...) noexcept {  // NOLINT(cert-dcl50-cpp): libxml2's type
  std::array<char, 400> text{};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text.data(), text.size(), format, arguments);  // NOLINT(clang-analyzer-valist.Uninitialized)
  va_end(arguments);
  std::string& all = static_cast<XmlScope*>(scope)->complaints_;
  try {
    if (all.size() < text.size()) all += text.data();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the failure is reported without its description
  }
}

std::string XmlScope::complaints() const {
  return shorten(replace_all(std::string(trim(complaints_)), "\n", " "), 380);
}

}  // namespace syncline
