package jobspec

import "slices"

// isTemplateData reports whether an argument is the text of a template. n may be nil.
func isTemplateData(n *node, a *attr) bool {
	return n != nil && n.name == "template" && a.name == "data"
}

// maskTemplates replaces the templates of a copied task with ones whose text is masked.
func (t *Task) maskTemplates(mask func(data *attr, text string) string) {
	inputs := slices.Clone(t.inputs)
	for i, in := range inputs {
		if template, ok := in.(*Template); ok {
			masked := *template
			masked.Data, inputs[i] = mask(template.data, template.Data), &masked
		}
	}
	t.setInputs(inputs)
}
