package jobspec

import "testing"

func TestResourcesHaveNomadsDefaults(t *testing.T) {
	mustSee(t, "", "", "NOMAD_MEMORY_LIMIT", "300")
	mustSee(t, "", block("resources", "memory = 64"), "NOMAD_MEMORY_LIMIT", "64")
	mustSee(t, "", block("resources", "memory = 64"), "NOMAD_CPU_LIMIT", "100")
	mustSee(t, "", block("resources", "memory_max = 900"), "NOMAD_MEMORY_MAX_LIMIT", "900")
}
