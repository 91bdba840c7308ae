package expr

import (
	"cmp"
	"slices"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/decls"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	exprpb "google.golang.org/genproto/googleapis/api/expr/v1alpha1"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/stream"
)

const maxRegexProgram = 32 << 10

var language = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(ext.Strings(), cel.Types(new(corev3.Metadata), new(corev3.Node)), cel.RegexProgramSizeLimit(maxRegexProgram))
})

// Env compiles expressions for one listener. It suits any goroutine at any time.
type Env struct {
	// Node is the attribute xds.node.
	Node *corev3.Node
}

// NewEnv returns the environment of a filter or access log.
func NewEnv(fc *lds.FilterContext) Env { return Env{Node: fc.Node()} }

// Program is a compiled expression. It suits any goroutine. One that was rejected is nil, and always ends in an error.
type Program struct {
	program cel.Program
	adapter types.Adapter
	env     Env
}

// Parse compiles the text of an expression, at which the report stands.
func (e Env) Parse(text string, r config.Report) *Program {
	lang, err := language()
	if err != nil {
		r.Fail("", err)
		return nil
	}
	parsed, issues := lang.Parse(text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		r.Invalid("", "column %d of the expression: %s", first.Location.Column()+1, first.Message)
		return nil
	}
	return e.compile(parsed.NativeRep(), r)
}

// Compile compiles a syntax tree, at which the report stands.
func (e Env) Compile(syntax *exprpb.Expr, r config.Report) *Program {
	root, err := ast.ProtoToExpr(syntax)
	if err != nil {
		r.Fail("", err)
		return nil
	}
	return e.compile(ast.NewAST(root, nil), r)
}

// compileXDS compiles an expression in any of the forms that xDS has for one.
func (e Env) compileXDS(m *xdstypev3.CelExpression, r config.Report) *Program {
	if current := cmp.Or(m.GetCelExprChecked().GetExpr(), m.GetCelExprParsed().GetExpr()); current != nil {
		var syntax exprpb.Expr // which has the same wire format
		wire, err := proto.Marshal(current)
		if err == nil {
			err = proto.Unmarshal(wire, &syntax)
		}
		r.Fail("", err)
		return e.Compile(&syntax, r)
	}
	if older := cmp.Or(m.GetCheckedExpr().GetExpr(), m.GetParsedExpr().GetExpr()); older != nil {
		return e.Compile(older, r)
	}
	return e.Parse(m.GetCelExprString(), r)
}

func (e Env) compile(syntax *ast.AST, r config.Report) *Program {
	lang, err := language()
	if err != nil {
		r.Fail("", err)
		return nil
	}
	own := r.Fork()
	functions := lang.Functions()
	ast.PreOrderVisit(syntax.Expr(), ast.NewExprVisitor(func(node ast.Expr) {
		if own.Err() == nil {
			judge(lang, functions, node, own)
		}
	}))
	r.Merge(own)
	if own.Err() != nil {
		return nil
	}
	program, err := lang.PlanProgram(syntax, cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		r.Fail("", err)
		return nil
	}
	return &Program{program, lang.CELTypeAdapter(), e}
}

// judge reports a node that could never be evaluated.
func judge(lang *cel.Env, functions map[string]*decls.FunctionDecl, node ast.Expr, r config.Report) {
	attribute := func(operand ast.Expr, field string) {
		if group, ok := groups[operand.AsIdent()]; ok && group[field] == nil {
			r.Unsupported("", "the attribute "+operand.AsIdent()+"."+field)
		}
	}
	switch node.Kind() {
	case ast.ComprehensionKind:
		r.Invalid("", "an expression may have no comprehension, such as all, exists or map")
	case ast.IdentKind:
		_, isType := lang.CELTypeProvider().FindIdent(node.AsIdent())
		if name := node.AsIdent(); groups[name] == nil && variables[name] == nil && !isType {
			r.Unsupported("", "the attribute "+name)
		}
	case ast.SelectKind:
		attribute(node.AsSelect().Operand(), node.AsSelect().FieldName())
	case ast.CallKind:
		call := node.AsCall()
		judgeCall(functions[call.FunctionName()], call, r)
		if args := call.Args(); call.FunctionName() == operators.Index && len(args) == 2 {
			if field, ok := args[1].AsLiteral().(types.String); ok {
				attribute(args[0], string(field))
			}
		}
	default:
	}
}

// judgeCall also keeps from the planner a syntax tree that no parser would make, on which that panics.
func judgeCall(function *decls.FunctionDecl, call ast.CallExpr, r config.Report) {
	count := len(call.Args())
	if function == nil {
		r.Unsupported("", "the CEL function "+call.FunctionName())
		return
	}
	if call.IsMemberFunction() {
		count++
	}
	if !slices.ContainsFunc(function.OverloadDecls(), func(o *decls.OverloadDecl) bool { return len(o.ArgTypes()) == count }) {
		r.Invalid("", "%s cannot take %d arguments", call.FunctionName(), count)
	}
}

// eval returns nil after an error.
func (p *Program) eval(info *stream.Info) ref.Val {
	if p == nil {
		return nil
	}
	value, _, err := p.program.Eval(&activation{info, p})
	if err != nil {
		return nil
	}
	return value
}

// Holds reports whether the expression is true.
func (p *Program) Holds(info *stream.Info) bool { return p.eval(info) == types.True }

// Text returns the expression's value as CEL's string() gives it. It is not ok after an error, or for a list, map or null.
func (p *Program) Text(info *stream.Info) (text string, ok bool) {
	value := p.eval(info)
	if value == nil || value == types.NullValue {
		return "", false
	}
	converted, ok := value.ConvertToType(types.StringType).(types.String)
	return string(converted), ok
}
