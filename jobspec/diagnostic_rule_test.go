package jobspec

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

// Comments in users' job files hold these IDs, so none may be changed or dropped.
func TestRulesThatCanBeSilencedKeepTheirIDs(t *testing.T) {
	for id := range strings.FieldsSeq(`certificate-outlasts-its-signer dependency-never-runs duration-has-no-unit environment-changes-only-on-restart
		invalid-ignore-comment keystore-not-for-java renew-after-is-too-late setting-has-no-effect settings-with-no-effect skipped subfolder-skipped
		token-in-the-environment-without-restart two-ports-for-one-variable undeclared-variable unknown-port unknown-rule
		unknown-run-time-variable vault-block-has-no-change-mode`) {
		must.SliceContains(t, ruleIDs, id)
	}
	must.Len(t, len(ruleIDs), slices.Compact(slices.Sorted(slices.Values(ruleIDs))), must.Sprint("a rule is declared twice"))
}

// The first two take their rules from the HCL library's wording, which an upgrade of it could change.
func TestRulesThatAreNotDeclaredKeepTheirIDs(t *testing.T) {
	for body, want := range map[string]string{
		`user = = 1`:     "invalid-expression",
		`user = 1 + "a"`: "invalid-operand",
		strings.Repeat(block(`ca_bundle "a"`, `files = ["a"]`), 2): "duplicate-ca-bundle",
	} {
		_, diags := loadText(inTask(body), Options{})
		must.Eq(t, want, rulesOf(diags))
	}
}

func TestEveryDiagnosticOfTheModuleHasARule(t *testing.T) {
	var bare []string
	files := token.NewFileSet()
	check := func(n ast.Node) bool {
		literal, ok := n.(*ast.CompositeLit)
		if !ok {
			return true
		}
		set := map[string]bool{}
		for _, element := range literal.Elts {
			if pair, ok := element.(*ast.KeyValueExpr); ok {
				if key, ok := pair.Key.(*ast.Ident); ok {
					set[key.Name] = true
				}
			}
		}
		if set["Severity"] && set["Summary"] && set["Detail"] && !set["Rule"] {
			bare = append(bare, files.Position(n.Pos()).String())
		}
		return true
	}
	for _, root := range []string{".", "../cmd", "../engine"} {
		must.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			if err == nil {
				ast.Inspect(file, check)
			}
			return err
		}))
	}
	must.SliceEmpty(t, bare)
}
