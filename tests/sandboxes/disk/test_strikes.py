from gateway.sandboxes.disk.strikes import Strikes


def test_a_tenant_that_keeps_filling_the_disk_waits_longer_each_time_until_it_is_forgotten():
    now, waits = 0, []
    strikes = Strikes(lambda: now)
    for _ in range(11):
        strikes.add("greedy")
        waits.append(strikes.wait_s("greedy"))
        now += waits[-1]
    assert waits == [0, 0, 5, 10, 20, 40, 80, 160, 320, 600, 600]
    assert strikes.wait_s("greedy") == strikes.wait_s("other") == 0
    now += 3600
    strikes.add("greedy")
    assert strikes.wait_s("greedy") == 0
