package protoyaml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// version12 finds the directive "%YAML 1.2". The parser reads that version's syntax, but takes only a directive that says
// 1.1. The versions also differ in the types of scalars, which here the fields decide.
var version12 = regexp.MustCompile(`^((?:[ \t]*(?:#.*)?\r?\n)*%YAML[ \t]+1\.)2`)

func parseYAML(data []byte) (node, *Error) {
	if mostValues(data) > MaxValues {
		return node{}, &Error{Err: errValues}
	}
	if bytes.Count(data, []byte("%TAG")) > maxDirectives {
		return node{}, &Error{Err: errDirectives}
	}
	data = version12.ReplaceAll(data, []byte("${1}1"))
	c := converter{anchors: map[*yaml.Node]*anchor{}}
	var root node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := stream.Decode(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return node{}, syntaxError(data, err)
		}
		switch n := c.convert(doc.Content[0], 0); {
		case c.fault != nil:
			return node{}, c.fault
		case n.kind == null: // a stray "---"
		case root.kind != null:
			return node{}, &Error{Line: int(n.line), Err: errors.New("a second document: the file must hold only one")}
		default:
			root = n
		}
	}
}

// mostValues bounds the nodes that the YAML parser would allocate, since it has no limit of its own and takes 160 bytes
// for each. Every node needs some punctuation. Anchors and comments count by what they cost.
func mostValues(data []byte) (n int) {
	for i, c := range data {
		switch c {
		case ':', ',', '?', '{', '&':
			n += 2
		case '#':
			if i == 0 || data[i-1] != '#' {
				n += 4
			}
		case '[':
			n++
		case '-':
			if i+1 == len(data) || data[i+1] <= ' ' || data[i+1] > '~' {
				n++
			}
		}
	}
	return n
}

// extent is the size of a tree with its aliases expanded.
type extent struct{ values, bytes, depth int }

type anchor struct {
	node   node
	extent extent
}

// converter turns the parser's tree into nodes. It measures each anchor once, so it refuses an exponential expansion
// without doing it.
type converter struct {
	anchors map[*yaml.Node]*anchor // complete ones only
	total   extent
	fault   *Error
}

func (c *converter) fail(y *yaml.Node, err error) {
	if c.fault == nil {
		c.fault = &Error{Line: y.Line, Err: err}
	}
}

// grow adds a tree that stands at the given depth to the total.
func (c *converter) grow(y *yaml.Node, e extent, depth int) {
	c.total = extent{c.total.values + e.values, c.total.bytes + e.bytes, max(c.total.depth, depth+e.depth)}
	var err error
	switch {
	case c.total.values > MaxValues:
		err = errValues
	case c.total.bytes > MaxFileSize:
		err = errSize
	case c.total.depth > MaxDepth:
		err = errDepth
	default:
		return
	}
	if y.Kind == yaml.AliasNode {
		err = fmt.Errorf("with its aliases expanded, the document is %w", err)
	}
	c.fail(y, err)
}

func (c *converter) convert(y *yaml.Node, depth int) node {
	switch {
	case c.fault != nil:
		return node{}
	case y.Kind == yaml.AliasNode:
		a := c.anchors[y.Alias]
		if a == nil {
			c.fail(y, fmt.Errorf("the alias %s is inside its own anchor", quote(y.Value)))
			return node{}
		}
		c.grow(y, a.extent, depth)
		return a.node
	case y.Anchor == "":
		return c.value(y, depth)
	}
	before := c.total
	c.total.depth = depth
	n := c.value(y, depth)
	c.anchors[y] = &anchor{n, extent{c.total.values - before.values, c.total.bytes - before.bytes, c.total.depth - depth}}
	c.total.depth = max(c.total.depth, before.depth)
	return n
}

func (c *converter) value(y *yaml.Node, depth int) node {
	if !strings.HasPrefix(y.Tag, "!!") && y.Tag != ignoreTag {
		c.fail(y, fmt.Errorf("unknown tag %s (a string that starts with ! needs quotes)", quote(y.Tag)))
	}
	n := node{line: int32(y.Line)}
	switch y.Kind {
	case yaml.MappingNode:
		c.grow(y, extent{values: 1, depth: 1}, depth)
		n.kind, n.items = mapping, c.pairs(y.Content, depth+1)
	case yaml.SequenceNode:
		c.grow(y, extent{values: 1, depth: 1}, depth)
		n.kind, n.items = list, make([]node, len(y.Content))
		for i, item := range y.Content {
			n.items[i], y.Content[i] = c.convert(item, depth+1), nil
		}
	default:
		c.grow(y, extent{values: 1, bytes: len(y.Value)}, depth)
		n.kind, n.text = plain, y.Value
		if y.Tag == "!!null" {
			n.kind = null
		} else if y.Style != 0 && (y.Tag == "!!str" || y.Tag == "!!binary") {
			n.kind = quoted
		}
	}
	y.Content = nil // the two trees need not be in memory together
	return n
}

// ignoreTag is Envoy's mark for a key that is only there to hold anchors.
const ignoreTag = "!ignore"

// pairs converts a map's keys and values, and puts those that "<<" brings in last.
func (c *converter) pairs(content []*yaml.Node, depth int) []node {
	items := make([]node, 0, len(content))
	var sources []node
	for i := 0; i < len(content) && c.fault == nil; i += 2 {
		y := content[i]
		key, value := c.convert(y, depth), c.convert(content[i+1], depth)
		switch {
		case y.Tag == ignoreTag:
		case y.Tag == "!!merge":
			from := []node{value}
			if value.kind == list {
				from = value.items
			}
			for _, source := range from {
				if source.kind != mapping {
					c.fail(y, fmt.Errorf(`"<<" merges maps, not %s`, source.kind))
				}
			}
			sources = append(sources, from...)
		case key.kind == list || key.kind == mapping:
			c.fail(y, fmt.Errorf("a key cannot be %s (is this a template that was not filled in?)", key.kind))
		default:
			key.kind = quoted
			items = append(items, key, value)
		}
	}
	if c.fault != nil {
		return nil
	}
	for _, source := range sources {
		for key, value := range source.pairs {
			key.merged = true
			items = append(items, key, value)
		}
	}
	return items
}
