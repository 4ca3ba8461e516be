# Written by `ocupipe service`. Run that again if the clinic's folder or the installation moves.
# This script registers a scheduled task that starts ocupipe with Windows. Run it as an administrator.
$ErrorActionPreference = 'Stop'

$action = New-ScheduledTaskAction -Execute @python -Argument @arguments -WorkingDirectory @folder

# The second trigger starts ocupipe again if it has stopped. It does nothing while ocupipe is running.
$triggers = @@(
    New-ScheduledTaskTrigger -AtStartup
    New-ScheduledTaskTrigger -Once -At (Get-Date) -RepetitionInterval (New-TimeSpan -Minutes 1)
)

# By default, a task does not run on battery power, ends after three days, and has a low priority.
$settings = New-ScheduledTaskSettingsSet -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries `
    -ExecutionTimeLimit (New-TimeSpan -Seconds 0) -Priority 5 -MultipleInstances IgnoreNew -StartWhenAvailable

# With a password, the task runs while nobody is signed in, and it can read network shares.
$account = Get-Credential -UserName @user -Message 'The Windows account under which ocupipe will run'
Register-ScheduledTask -TaskName ocupipe -Action $action -Trigger $triggers -Settings $settings -Force `
    -User $account.UserName -Password $account.GetNetworkCredential().Password
Start-ScheduledTask -TaskName ocupipe
